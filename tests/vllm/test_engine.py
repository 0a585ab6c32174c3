"""Tiny random models in vLLM's own engine, against transformers in float32."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from vllm import SamplingParams, TokensPrompt
from vllm.model_executor.determinism import batch_invariant
from vllm.model_executor.layers.attention.mla_attention import MLACommonMetadataBuilder
from vllm.model_executor.models import gpt_oss

import xqajit
from tests.models.tiny import random_model, tiny_config
from tests.vllm import on_cpu
from xqajit.integrations.serving.calls import LayerCall, process_engine
from xqajit.integrations.vllm import kernels, mla, mla_prefill
from xqajit.integrations.vllm.layer import LayerAttention

# The same heads in every model, so that they share their kernels.
SIZES = {"num_hidden_layers": 2, "hidden_size": 128, "max_position_embeddings": 128, "num_attention_heads": 4}
HEADS = SIZES | {"head_dim": 64}
LATENTS = SIZES | {"num_key_value_heads": 4, "first_k_dense_replace": 2, "q_lora_rank": 32}


def tokens(count, seed):
    return torch.randint(3, 64, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


PROMPTS = [tokens(3, 0), tokens(41, 1), tokens(9, 2)]  # the second takes three steps, beside the first one's decodes


def saved(folder, family, **sizes):
    model = random_model(tiny_config(family, **sizes))
    model.save_pretrained(folder)
    return model


def generate(llm, prompts, count=4):
    options = SamplingParams(temperature=0, max_tokens=count, logprobs=-1, ignore_eos=True, detokenize=False)
    return llm.generate([TokensPrompt(prompt_token_ids=prompt) for prompt in prompts], options, use_tqdm=False)


def logprobs(result):
    return torch.tensor([[step[token].logprob for token in range(64)] for step in result.outputs[0].logprobs])


def check(model, results, tolerance=0.03):
    """Each token is transformers' choice, or ties with it within rounding."""
    for result in results:
        prompt, answer = result.prompt_token_ids, list(result.outputs[0].token_ids)
        with torch.no_grad():
            expected = model(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :].log_softmax(-1)
        torch.testing.assert_close(logprobs(result), expected, atol=tolerance, rtol=0)
        assert (expected[range(len(answer)), answer] >= expected.amax(-1) - tolerance).all()


def warmed_engine(folder, shares=False, fp8_queries=False, **choices):
    """Loads the list of `xqajit warm --for vllm`, with one kind of q. So few requests share no prefixes."""

    def is_used(spec):
        if spec.op not in ("decode", "mla", "sparse_mla") or spec.page_size is None:
            return shares or spec.op != "find_prefixes"
        return (spec.dtype == "float8_e4m3") == fp8_queries and (shares or not getattr(spec, "prefixes", False))

    engine = xqajit.Engine()
    engine.preload(filter(is_used, kernels.specs(xqajit.read_model(folder), **{"dtype": "float16"} | choices)))
    return engine


def check_warm_list(folder, **choices):
    """`warm` has what start-up has loaded, and nothing else."""
    assert set(process_engine()._entries) == set(warmed_engine(folder, **choices)._entries)


def spy(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **named: calls.append((args, named)) or method(*args, **named))
    return calls


def test_llama_with_chunked_prefill_and_a_cached_prefix(start, tmp_path):
    model = saved(tmp_path, "llama", **HEADS)
    llm = start(tmp_path)
    check_warm_list(tmp_path)
    check(model, generate(llm, PROMPTS))
    (again,) = generate(llm, [PROMPTS[1][:35] + tokens(5, 3)])
    assert again.num_cached_tokens == 32
    check(model, [again])


@pytest.mark.parametrize(
    ("family", "sizes", "backend", "token_bytes"),
    [("llama", HEADS, "XQAJIT", 512), ("deepseek_v3", LATENTS, "XQAJIT_MLA", 1152)],
)
def test_parallel_samples_read_their_prompt_once(start, tmp_path, monkeypatch, family, sizes, backend, token_bytes):
    model = saved(tmp_path, family, **sizes | {"max_position_embeddings": 512, "num_hidden_layers": 1})
    llm = start(tmp_path, backend, max_num_seqs=16, max_model_len=512, max_num_batched_tokens=512)
    check_warm_list(tmp_path, shares=True)
    prompt, reads, launch = tokens(385, 0), [], LayerCall.__call__

    def counted(*arguments):
        with process_engine().emulator.profile() as profile:
            result = launch(*arguments)
        reads.append(profile.global_bytes_read)
        return result

    generate(llm, [prompt], count=1)
    monkeypatch.setattr(LayerCall, "__call__", counted)
    options = SamplingParams(n=16, seed=0, max_tokens=2, logprobs=-1, ignore_eos=True, detokenize=False)
    (result,) = llm.generate([TokensPrompt(prompt_token_ids=prompt)], options, use_tqdm=False)
    assert len({sample.token_ids[0] for sample in result.outputs}) > 1
    for sample in result.outputs:
        with torch.no_grad():
            expected = model(torch.tensor([[*prompt, sample.token_ids[0]]])).logits[0, -2:].log_softmax(-1)
        torch.testing.assert_close(logprobs(SimpleNamespace(outputs=[sample])), expected, atol=0.03, rtol=0)
    # Apart, they would read it 16 times. Beside so short a prompt, the queries and partial results count too.
    assert 384 * token_bytes < max(reads) < 5 * 384 * token_bytes


@pytest.mark.parametrize(("kv_dtype", "tolerance"), [("fp8", 0.3), ("nvfp4", 0.9)])
def test_a_narrow_cache_on_an_h100(start, tmp_path, monkeypatch, kv_dtype, tolerance):
    on_cpu.select_gpu(monkeypatch, 9)
    model = saved(tmp_path, "llama", **HEADS)
    llm = start(tmp_path, kv_cache_dtype=kv_dtype)
    check_warm_list(tmp_path, kv_dtype=kv_dtype, fp8_queries=kv_dtype == "fp8")
    check(model, generate(llm, PROMPTS), tolerance)


def test_speculative_decoding(start, tmp_path, monkeypatch):
    model = saved(tmp_path, "llama", **HEADS)
    llm = start(tmp_path, speculative_config={"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 1})
    forwards = spy(monkeypatch, LayerAttention, "forward")
    check(model, generate(llm, [list(range(64)), PROMPTS[0]], count=6))  # whatever it says has a draft in that prompt
    assert any(args[6].max_query_len == 4 and args[6].seq_lens.max() > 64 for args, _ in forwards)


def test_gemma2_with_windows_and_a_cap(start, tmp_path):
    model = saved(tmp_path, "gemma2", **HEADS, attn_logit_softcapping=1.0, query_pre_attn_scalar=16)
    check(model, generate(start(tmp_path, dtype="bfloat16"), PROMPTS), tolerance=0.1)


def test_gemma4_with_a_block_size_for_each_type_of_layer(start, tmp_path):
    heads = {
        "num_key_value_heads": 4,
        "num_global_key_value_heads": 1,
        "attention_k_eq_v": True,
        "global_head_dim": 128,
    }
    plan = {
        "layer_types": ["sliding_attention", "full_attention"],
        "hidden_size_per_layer_input": 0,
        "num_experts": None,
        "moe_intermediate_size": None,
    }
    saved(tmp_path, "gemma4_text", **HEADS | heads | plan)
    start(tmp_path)
    check_warm_list(tmp_path)


def test_gpt_oss_with_windows_and_sinks(start, tmp_path, monkeypatch):
    class NoExperts(torch.nn.Module):
        """vLLM has no code for them without its CPU extension."""

        def __init__(self, *config, **named):
            super().__init__()

        def forward(self, x):
            return torch.zeros_like(x)

    monkeypatch.setattr(gpt_oss.TransformerBlock, "mlp_cls", NoExperts)
    model = random_model(tiny_config("gpt_oss", **HEADS))
    model.save_pretrained(tmp_path, state_dict={name: x for name, x in model.state_dict().items() if "mlp" not in name})
    for layer in model.model.layers:
        layer.mlp.forward = lambda x: (torch.zeros_like(x), None)
    check(model, generate(start(tmp_path), PROMPTS))


def test_deepseek_with_prefill_and_context_chunks(start, tmp_path, monkeypatch):
    monkeypatch.setattr(mla.XqajitMlaBuilder, "reorder_batch_threshold", 4)
    monkeypatch.setattr(
        MLACommonMetadataBuilder, "determine_chunked_prefill_workspace_size", staticmethod(lambda _: 32)
    )
    model = saved(tmp_path, "deepseek_v3", **LATENTS)
    llm = start(tmp_path, "XQAJIT_MLA")
    check_warm_list(tmp_path)
    chunks = spy(monkeypatch, mla_prefill.XqajitMlaPrefill, "run_prefill_context_chunk")
    check(model, generate(llm, [PROMPTS[0], tokens(60, 1), PROMPTS[2]]))
    assert any(named["chunk"].is_continuation for _, named in chunks)


def test_deepseek_with_an_fp8_cache_and_batch_invariance(start, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    monkeypatch.setattr(batch_invariant, "init_batch_invariance", lambda: None)  # its matrix products need Triton
    monkeypatch.setattr(mla.XqajitMlaBuilder, "reorder_batch_threshold", 4)
    monkeypatch.setattr(mla.XqajitMlaImpl, "forward_mha", lambda *_, **__: pytest.fail("its bits follow the chunks"))
    model = saved(tmp_path, "deepseek_v3", **LATENTS)
    check(model, generate(start(tmp_path, "XQAJIT_MLA", kv_cache_dtype="fp8"), PROMPTS, count=2), tolerance=0.3)
    assert all(getattr(spec, "batch_invariant", True) for spec, _ in process_engine()._artifacts)


def test_bert(start, tmp_path):
    torch.manual_seed(0)
    config = tiny_config("bert", **SIZES | {"num_attention_heads": 2}, initializer_range=0.1)
    model = transformers.BertModel(config).eval()
    model.save_pretrained(tmp_path)
    transformers.BertTokenizer().save_pretrained(tmp_path)
    llm = start(tmp_path, runner="pooling", skip_tokenizer_init=False, max_num_batched_tokens=128)
    results = llm.embed([TokensPrompt(prompt_token_ids=prompt) for prompt in PROMPTS], use_tqdm=False)
    for prompt, result in zip(PROMPTS, results, strict=True):
        first = model(torch.tensor([prompt])).last_hidden_state[0, 0]
        torch.testing.assert_close(torch.tensor(result.outputs.embedding), first / first.norm(), atol=2e-3, rtol=0)


def test_what_is_not_declared_stops_the_start(start, tmp_path):
    saved(tmp_path, "llama", **HEADS)
    with pytest.raises(ValueError, match=r"XQAJIT_MLA is not valid .* 'non-MLA not supported'"):
        start(tmp_path, "XQAJIT_MLA")
