"""Tiny random models in SGLang's own engine, against transformers in float32."""

import json
from unittest import mock

import pytest
import torch
from sglang.srt.mem_cache import kv_cache_configurator
from sglang.srt.model_executor.model_runner import ModelRunner

from tests.models.tiny import random_model, tiny_config
from tests.sglang import graphs
from tests.sglang.engines import HEADS, LATENTS, PROMPTS, check, logprobs, note, run, saved, tokens
from xqajit.integrations.serving.calls import LayerCall, process_engine
from xqajit.integrations.sglang.layer import ExpandedAttention

pytestmark = pytest.mark.usefixtures("noted_kernels")
AGAIN = [PROMPTS[1][:35] + tokens(5, 3)]


def test_llama_with_mixed_chunks_a_radix_hit_and_padded_graphs(tmp_path, monkeypatch):
    model = saved(tmp_path, "llama", **HEADS)
    options = graphs.enable(monkeypatch, for_prefill=True) | {"page_size": None, "enable_mixed_chunk": True}
    (first, again), notes = run(tmp_path, PROMPTS, AGAIN, **options)
    check(model, first, again)
    assert again[0]["cached_tokens"] == 35  # SGLang's own page size is 1.
    assert any(padding for _, padding in notes["replay"])
    assert any(padding for (padding,) in notes["prefill replay"])


def test_requests_read_their_shared_prompt_once(tmp_path, monkeypatch):
    model, launch = saved(tmp_path, "llama", **HEADS | {"max_position_embeddings": 512}), LayerCall.__call__

    def counted(call, changing, *others):
        with process_engine().emulator.profile() as profile:
            result = launch(call, changing, *others)
        if "q" in changing and len(changing["q"]) == 16 == len(others[1].values["seq_lens"]):
            note("read", profile.global_bytes_read)
        return result

    monkeypatch.setattr(LayerCall, "__call__", counted)
    prompt, sizes = tokens(384, 0), {"context_length": 512, "max_total_tokens": 4096, "chunked_prefill_size": 512}
    sharers = [[*prompt, 3 + index] for index in range(16)]
    (_, results), notes = run(tmp_path, [prompt], sharers, count=3, max_running_requests=16, **sizes)
    check(model, results)
    # A token has 512 bytes. Beside so short a prompt, the queries and partial results count too.
    assert notes["read"] and all(384 * 512 < read < 5 * 384 * 512 for (read,) in notes["read"])


@pytest.mark.parametrize(("family", "sizes"), [("llama", HEADS), ("deepseek_v3", LATENTS)])
def test_deterministic_inference(tmp_path, monkeypatch, family, sizes):
    """The prompt comes alone, from the radix cache, and cut at other places beside other requests."""
    model = saved(tmp_path, family, **sizes)
    monkeypatch.setattr(
        ModelRunner, "maybe_enable_batch_invariant_mode", lambda runner: None
    )  # Its products need a GPU.
    options = {"enable_deterministic_inference": True}
    ((alone,), (cached,)), _ = run(tmp_path, PROMPTS[1:2], PROMPTS[1:2], **options)
    ((_, among, _),), notes = run(tmp_path, PROMPTS, **options | {"chunked_prefill_size": 32})
    check(model, [alone])
    assert cached["cached_tokens"] == 32
    assert torch.equal(logprobs(alone), logprobs(cached)) and torch.equal(logprobs(alone), logprobs(among))
    assert {spec.batch_invariant for (spec,) in notes["launched"] if spec.op in ("decode", "mla")} == {True}


def test_an_fp8_cache_with_scales(tmp_path, monkeypatch):
    """Values this large would saturate without their scale."""
    platform = mock.Mock(wraps=kv_cache_configurator.current_platform, is_cpu=lambda: False)
    monkeypatch.setattr(kv_cache_configurator, "current_platform", platform)  # The CPU has a format of its own.
    model = random_model(tiny_config("llama", **HEADS))
    for layer in model.model.layers:
        layer.self_attn.v_proj.weight.data *= 512
        layer.self_attn.o_proj.weight.data /= 512
    model.save_pretrained(tmp_path)
    scales = {"dtype": "float8_e4m3fn", "scaling_factor": {"0": {"0": 8.0, "1": 16.0}}}
    (path := tmp_path / "scales.json").write_text(json.dumps({"model_type": "llama", "kv_cache": scales}))
    (results,), _ = run(tmp_path, PROMPTS, kv_cache_dtype="fp8_e4m3", quantization_param_path=str(path))
    check(model, results, tolerance=0.3)


def test_gpt_oss_with_sinks_and_a_pool_for_its_windows(tmp_path, monkeypatch):
    model = saved(tmp_path, "gpt_oss", **HEADS)
    batches, notes = run(tmp_path, PROMPTS, AGAIN, **graphs.enable(monkeypatch, for_prefill=True))
    check(model, *batches)
    assert notes["prefill replay"]
    assert set(notes["window pool"]) == {(True,)}


def test_gemma_4_with_two_head_sizes_and_layers_that_share_a_cache(tmp_path):
    layers = {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
    model = saved(tmp_path, "gemma4_text", **HEADS | layers, global_head_dim=128, num_kv_shared_layers=2)
    batches, _ = run(tmp_path, PROMPTS, AGAIN)
    check(model, *batches, tolerance=0.1)


def test_llama_4_with_chunks(tmp_path):
    """On the CPU, SGLang's Llama 4 loses its rotation, and its norm of q and k gives only bfloat16."""
    layers = {"interleave_moe_layer_step": 8, "use_qk_norm": False}
    model = saved(tmp_path, "llama4_text", **HEADS | layers, attention_chunk_size=16)
    model.model.rotary_emb.inv_freq.zero_()
    (results,), _ = run(tmp_path, [tokens(30, 0)])
    check(model, results)


def test_a_hybrid(tmp_path, monkeypatch):
    """LFM2's convolutions have Triton kernels, which the interpreter can run."""
    model = saved(tmp_path, "lfm2", **HEADS | {"hidden_size": 256}, layer_types=["conv", "full_attention"])
    options = graphs.enable(monkeypatch, for_prefill=True) | {"disable_radix_cache": True}
    (results,), _ = run(tmp_path, [tokens(3, 0), tokens(20, 1)], count=3, **options)
    check(model, results)


def test_deepseek_in_breakable_graphs(tmp_path, monkeypatch):
    model = saved(tmp_path, "deepseek_v3", **LATENTS)
    (results,), notes = run(tmp_path, PROMPTS[1:], count=1, **graphs.enable(monkeypatch, for_prefill=True))
    check(model, results)
    assert len(notes["prefill replay"]) > 2


def test_deepseek_on_each_of_its_paths(tmp_path, monkeypatch):
    """A prompt's second chunk is absorbed, its third is expanded whole, and its later ones in parts."""
    attend = ExpandedAttention.__call__

    def noted(attention, q, k, v, batch, *others):
        note("expanded", bool(batch.mha_one_shot and len(k) > len(q)), bool(batch.attn_attend_prefix_cache))
        return attend(attention, q, k, v, batch, *others)

    monkeypatch.setattr(ExpandedAttention, "__call__", noted)
    monkeypatch.setenv("SGLANG_CHUNKED_PREFIX_CACHE_THRESHOLD", "32")
    monkeypatch.setenv("SGLANG_MAX_KV_CHUNK_CAPACITY", "48")
    model = saved(tmp_path, "deepseek_v3", **LATENTS)
    batches, notes = run(tmp_path, PROMPTS, [tokens(70, 4)], **graphs.enable(monkeypatch))
    check(model, *batches)
    assert set(notes["expanded"]) == {(False, False), (True, False), (False, True)}
