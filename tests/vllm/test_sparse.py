"""DeepSeek V3.2 and GLM-5, tiny and random, in vLLM's own engine on XQAJIT_MLA_SPARSE.

vLLM's indexer works in fp8, and so settles near ties otherwise than transformers. The two must mostly choose alike,
and give the same log-probabilities once transformers attends to what was chosen here.
"""

from collections import defaultdict
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
import transformers
from vllm import ModelRegistry
from vllm.model_executor.determinism import batch_invariant
from vllm.model_executor.models import deepseek_v2
from vllm.models.deepseek_v32 import attention as cuda_attention
from vllm.models.deepseek_v32.common import kernels as cuda_kernels
from vllm.models.deepseek_v32.nvidia import model as cuda_model
from vllm.utils import deep_gemm

import xqajit
from tests.models.tiny import SIZES, random_model
from tests.vllm import on_cpu, without_triton
from tests.vllm.test_engine import LATENTS, check, check_warm_list, generate, spy, tokens
from xqajit.integrations.vllm.indexer import LayerIndexer, use_float_scales
from xqajit.integrations.vllm.mla_sparse import XqajitSparseImpl
from xqajit.integrations.vllm.sparse_step import SparseStep
from xqajit.ops.indexer.cases import top_case
from xqajit.ops.indexer.reference import slots_reference

TOP_K = 8
PROMPTS = [tokens(3, 0), tokens(27, 1)]  # the second takes two steps and two pages, beside the first one's decodes


@pytest.fixture(autouse=True)
def _stand_ins(monkeypatch):
    monkeypatch.setattr(deepseek_v2, "per_token_group_quant_fp8", without_triton.quantize)
    monkeypatch.setattr(cuda_attention, "fused_norm_rope", without_triton.fused_norm_rope)
    monkeypatch.setattr(cuda_attention, "fused_q", without_triton.fused_q)
    monkeypatch.setattr(cuda_model, "has_full_vocab_on_rank", lambda embedding: False)


@pytest.fixture
def choices(monkeypatch):
    """For each sequence's first page, each layer and each query's position, the positions that it attended to."""
    chosen, attend = defaultdict(lambda: defaultdict(dict)), XqajitSparseImpl.forward_mqa

    def recording(impl, q, cache, step, layer):
        size, offsets = cache.shape[1], pairwise(step.query_start_loc.tolist())
        for table, length, (first, end) in zip(step.block_table.tolist(), step.seq_lens.tolist(), offsets, strict=True):
            for query, slots in enumerate(impl.topk_indices_buffer[first:end].tolist(), length - end + first):
                positions = [table.index(slot // size) * size + slot % size for slot in slots if slot != -1]
                chosen[table[0]][layer.layer_name][query] = positions  # over that of a rejected draft
        return attend(impl, q, cache, step, layer)

    monkeypatch.setattr(XqajitSparseImpl, "forward_mqa", recording)
    return chosen


def saved(folder, kind, **changes):
    """By its class, since vLLM gives the family's name to another."""
    sizes = {name: value for name, value in SIZES.items() if name in kind.__dataclass_fields__}
    model = random_model(kind(**sizes | LATENTS | {"index_topk": TOP_K, "index_n_heads": 16} | changes))
    model.save_pretrained(folder)
    return model


def check_with_choices(model, results, choices, tolerance=0.03):
    for result, layers in zip(results, choices.values(), strict=True):
        shared, hooks = [], []

        def impose(own, chosen, shared=shared):
            chosen = [chosen[query] for query in range(own.shape[1])]
            assert [len(row) for row in chosen] == [min(query + 1, TOP_K) for query in range(len(chosen))]
            shared += [len({*row} & {*best}) / TOP_K for row, best in zip(chosen, own[0].tolist(), strict=True)][TOP_K:]
            return torch.tensor([[row + row[:1] * (own.shape[-1] - len(row)) for row in chosen]], dtype=own.dtype)

        for layer, chosen in zip(model.model.layers, layers.values(), strict=True):
            if indexer := layer.self_attn.indexer:
                hooks.append(indexer.register_forward_hook(lambda _, __, own, chosen=chosen: impose(own, chosen)))
        check(model, [result], tolerance)
        for hook in hooks:
            hook.remove()
    assert sum(shared) > 0.93 * len(shared)  # of the long prompt, where chance gives 0.5


def test_deepseek_on_vllms_general_model_with_scores_in_parts(start, tmp_path, monkeypatch, choices):
    parts = SparseStep.parts
    monkeypatch.setattr(SparseStep, "parts", lambda step, most_rows: parts(step, 10))
    model = saved(tmp_path, transformers.DeepseekV32Config)
    llm = start(tmp_path, "XQAJIT_MLA_SPARSE")
    check_warm_list(tmp_path)
    choices.clear()
    check_with_choices(model, generate(llm, PROMPTS, count=3), choices)


def test_glm_on_vllms_cuda_model_with_records_and_a_shared_choice(start, tmp_path, monkeypatch, choices):
    monkeypatch.setattr(ModelRegistry, "models", dict(ModelRegistry.models))
    ModelRegistry.register_model("GlmMoeDsaForCausalLM", cuda_model.DeepseekV32ForCausalLM)
    options = {"index_topk_pattern": "FS", "indexer_rope_interleave": True}
    model = saved(tmp_path, transformers.GlmMoeDsaConfig, **options)
    llm = start(tmp_path, "XQAJIT_MLA_SPARSE", dtype="bfloat16", kv_cache_dtype="fp8_ds_mla")
    check_warm_list(tmp_path, dtype="bfloat16", kv_dtype="fp8_ds_mla")
    assert llm.apply_model(type) == [cuda_model.DeepseekV32ForCausalLM]
    choices.clear()
    check_with_choices(model, generate(llm, PROMPTS, count=3), choices, tolerance=0.3)


def test_drafts_with_an_fp8_cache_odd_blocks_and_batch_invariance(start, tmp_path, monkeypatch, choices):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    monkeypatch.setattr(batch_invariant, "init_batch_invariance", lambda: None)  # its matrix products need Triton
    model = saved(tmp_path, transformers.DeepseekV32Config)
    drafts = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 1}
    llm = start(tmp_path, "XQAJIT_MLA_SPARSE", kv_cache_dtype="fp8", block_size=48, speculative_config=drafts)
    choices.clear()
    steps = spy(monkeypatch, SparseStep, "parts")
    results = generate(llm, [list(range(64))])  # whatever it says has a draft in that prompt
    assert any(step.max_query_len == 4 for (step, _), _ in steps)
    check_with_choices(model, results, choices, tolerance=0.3)


def test_on_sm_100_vllms_own_kernels_fill_a_cache_that_ours_read(start, tmp_path, monkeypatch, choices):
    """Its Triton kernels also round q to e4m3 there."""
    on_cpu.select_gpu(monkeypatch, 10)
    for module in deep_gemm, cuda_kernels:
        monkeypatch.setattr(module, "mqa_logits_use_mx_scales", lambda: True)
    for name in "fused_norm_rope", "fused_q":
        monkeypatch.setattr(cuda_attention, name, getattr(cuda_kernels, name))
    monkeypatch.setattr(ModelRegistry, "models", dict(ModelRegistry.models))
    ModelRegistry.register_model("DeepseekV32ForCausalLM", cuda_model.DeepseekV32ForCausalLM)
    model = saved(tmp_path, transformers.DeepseekV32Config, num_hidden_layers=1)
    llm = start(tmp_path, "XQAJIT_MLA_SPARSE", dtype="bfloat16", kv_cache_dtype="fp8")
    choices.clear()
    calls = spy(monkeypatch, XqajitSparseImpl, "forward_mqa")
    check_with_choices(model, generate(llm, PROMPTS, count=2), choices, tolerance=0.5)
    assert {args[1].dtype for args, _ in calls} == {torch.float8_e4m3fn}
    pages = calls[0][0][4].indexer.k_cache.kv_cache.flatten(1)
    scales = pages[:, 16 * 128 :].view(torch.float32)
    assert set(scales.frexp().mantissa.flatten().tolist()) == {0, 0.5}  # unwritten, or a power of two as a float
    with pytest.raises(xqajit.SpecError, match="--speculative-config"):
        use_float_scales([SimpleNamespace(get_attn_backend=lambda: SimpleNamespace(is_sparse=lambda: True))])


@pytest.mark.parametrize("most_rows", [1, 3, 8])
def test_the_parts_of_a_step_that_is_padded_for_a_graph_give_its_slots(most_rows):
    arguments = top_case("padded", [40, 9, 70, 0], [1, 4, 1, 0], TOP_K).arguments
    scores, offsets, lens, table = (
        torch.tensor(arguments[name]) for name in ("scores", "q_offsets", "seq_lens", "page_table")
    )
    step, slots = SparseStep(offsets, lens, table, None, 4, len(scores)), []
    for rows, part in step.parts(most_rows):
        slots += xqajit.top_slots(scores[rows], k=TOP_K, page_size=16, **part.values).tolist()
    assert slots == slots_reference(**arguments).tolist() and slots[-1] == [-1] * TOP_K


def test_another_kind_of_indexer_is_refused():
    with pytest.raises(xqajit.SpecError, match=r"and not torch\..*Identity"):
        LayerIndexer(torch.nn.Identity())
