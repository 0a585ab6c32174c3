"""Tiny hybrid models on model runner V2, against transformers in float32."""

from itertools import chain

import pytest
import torch
from safetensors.torch import load_file, save_file
from vllm.model_executor.determinism import batch_invariant
from vllm.models.kimi_k3.nvidia import mla as kimi_mla
from vllm.models.kimi_k3.nvidia import model as kimi_model

import xqajit
from tests.models.tiny import random_model, tiny_config
from tests.vllm import on_cpu, without_triton
from tests.vllm.test_engine import HEADS, LATENTS, PROMPTS, check, check_warm_list, generate, spy, tokens
from tests.vllm.v2 import dictate_drafts, runner_of, with_graphs
from xqajit.integrations.serving.calls import process_engine
from xqajit.integrations.vllm.recurrent_calls import RecurrentCalls

pytestmark = pytest.mark.usefixtures("runner_v2")
DRAFTS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 1}
DELTA_NET = {
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "layer_types": ["linear_attention", "full_attention"],
}


def saved_hybrid(folder, family, **sizes):
    """Its states fade slowly, so that a wrong one shows."""
    model = random_model(tiny_config(family, **sizes))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("A_log"):
                weight.uniform_(-4, -2)
            elif name.endswith("conv1d.weight"):
                weight.normal_(std=0.5)
            elif name.endswith("dt_bias"):
                weight.uniform_(-1, 1)
    model.save_pretrained(folder)
    return model


def rename_weights(folder, old, new):
    weights = load_file(folder / "model.safetensors")
    save_file({name.replace(old, new): weight for name, weight in weights.items()}, folder / "model.safetensors")


def test_a_delta_net_with_rejected_drafts_a_cached_prefix_and_graphs(start, tmp_path, monkeypatch, log):
    model = saved_hybrid(tmp_path, "qwen3_5_text", **HEADS | DELTA_NET | {"max_position_embeddings": 192})
    graphs, replays = with_graphs(monkeypatch, "FULL_DECODE_ONLY", [4, 16])
    sizes = {"block_size": 112, "max_model_len": 192, "max_num_batched_tokens": 136}
    llm = start(tmp_path, speculative_config=DRAFTS, enable_prefix_caching=True, **sizes, **graphs)
    assert "1 QwenGatedDeltaNetAttention layers run on xqajit's kernels" in log.text
    assert llm.llm_engine.vllm_config.cache_config.block_size == 128  # and so two of the kernels' pages
    check_warm_list(tmp_path)
    dictate_drafts(llm, model, runs_drafter=False)
    accepted, call = set(), RecurrentCalls.__call__

    def noting(calls, states, step, *tensors):
        accepted.update(step.values["accepted"].tolist())
        call(calls, states, step, *tensors)

    monkeypatch.setattr(RecurrentCalls, "__call__", noting)
    crossing = tokens(122, 1)  # its drafts cross into a second block
    check(model, generate(llm, [PROMPTS[0], crossing, [7]], count=10))
    assert accepted == {0, 1, 2, 3, 4} and replays
    long = tokens(140, 4)
    generate(llm, [long], count=1)
    (again,) = generate(llm, [long[:135] + tokens(4, 3)])
    assert again.num_cached_tokens == 128
    check(model, [again])


def test_mamba2_with_drafts_under_batch_invariance(start, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    monkeypatch.setattr(batch_invariant, "init_batch_invariance", lambda: None)  # it replaces CUDA's products
    mamba = {"mamba_d_ssm": 64, "mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 32, "mamba_n_groups": 2}
    model = saved_hybrid(tmp_path, "falcon_h1", **HEADS | mamba | {"num_hidden_layers": 1})
    llm = start(tmp_path, enable_prefix_caching=True, speculative_config=DRAFTS)
    dictate_drafts(llm, model, runs_drafter=False)
    groups = runner_of(llm).kv_cache_config.kv_cache_groups
    (states,) = [group.kv_cache_spec for group in groups if hasattr(group.kv_cache_spec, "dtypes")]
    assert states.dtypes[1] == torch.float32 and not states.num_prefill_checkpoint_blocks
    calls = spy(monkeypatch, RecurrentCalls, "__call__")
    check(model, generate(llm, PROMPTS[:2], count=6))
    assert calls and all(args[0].batch_invariant for args, _ in calls)


def test_kimi_with_drafts_over_an_fp8_cache_with_fp8_queries(start, tmp_path, monkeypatch):
    on_cpu.select_gpu(monkeypatch, 9)
    monkeypatch.setattr(kimi_mla, "fused_mla_decode_q_concat_kv_cache_insert", without_triton.concat_and_insert)
    monkeypatch.setattr(kimi_model, "maybe_init_gemm_rs_ar", lambda *config, **named: False)  # it imports CUTLASS
    monkeypatch.setattr(kimi_mla, "get_mla_prefill_backend", on_cpu.select_prefill)
    kda = {"linear_head_dim": 32, "layer_types": ["linear_attention", "full_attention"], "mla_use_nope": True}
    kda["linear_attn_config"] = {
        "head_dim": 32,
        "num_heads": 2,
        "short_conv_kernel_size": 4,
        "kda_layers": [1],
        "full_attn_layers": [2],
    }
    sizes = LATENTS | kda | {"q_lora_rank": None, "max_position_embeddings": 192, "mlp_layer_types": ["dense"] * 2}
    model = saved_hybrid(tmp_path, "kimi_linear", **sizes)
    rename_weights(tmp_path, "block_sparse_moe", "mlp")  # transformers saves a dense block under the experts' name
    options = {"dtype": "bfloat16", "kv_cache_dtype": "fp8", "max_model_len": 192, "max_num_batched_tokens": 160}
    llm = start(tmp_path, "XQAJIT_MLA", speculative_config=DRAFTS, **options)
    dictate_drafts(llm, model, runs_drafter=False)
    check_warm_list(tmp_path, dtype="bfloat16", kv_dtype="fp8", fp8_queries=True)
    assert any(getattr(spec, "by_channel", False) for spec, _ in process_engine()._artifacts)
    check(model, generate(llm, [PROMPTS[0], tokens(131, 1)], count=6), tolerance=0.3)
    groups = chain.from_iterable(runner_of(llm).attn_groups)
    (group,) = [group for group in groups if group.backend.is_mla()]
    llm.llm_engine.vllm_config.compilation_config.static_forward_context[group.layer_names[0]].impl.dcp_world_size = 2
    with pytest.raises(xqajit.SpecError, match="leave out --kv-cache-dtype or --decode-context-parallel-size"):
        group.create_metadata_builders(llm.llm_engine.vllm_config, torch.device("cpu"))
