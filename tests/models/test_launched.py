"""`warm --for`: each family gets what the integration launches, or a refusal."""

import copy
from dataclasses import replace
from functools import partial
from itertools import product

import pytest
import torch

import xqajit
from tests.models.settings import NEEDS
from tests.models.test_specs import Recorder
from tests.models.tiny import random_model, tiny_config
from xqajit.integrations import flash_attn
from xqajit.integrations.flash_attn import kernels as for_flash_attn
from xqajit.integrations.transformers import kernels as for_transformers
from xqajit.integrations.vllm import kernels as for_vllm
from xqajit.models.families import FAMILIES

# The models that compute attention themselves, whatever attn_implementation says.
OWN_ATTENTION = ("bloom", "codegen", "falcon", "gpt_neo", "gptj", "mpt", "rwkv6")


def shapes(specs):
    return {replace(spec.shape(), row_tile=8) for spec in specs if spec.op in ("decode", "sdpa")}


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in (*OWN_ATTENTION, "mamba2")])
def test_the_adapter_launches_only_listed_kernels(monkeypatch, family):
    def recorded(function, q, k, v, *arrays, engine, **options):
        function(q, k, v, *arrays, engine=recorder, **options)
        return q.new_zeros(*q.shape[:-1], v.shape[-1])

    def run():
        more = {"t_cond": torch.zeros(1, 1, config.hidden_size).bfloat16()} if "realtime" in family else {}
        with torch.no_grad():
            random_model(config, "xqajit", torch.bfloat16)(torch.full((1, 9), 3), use_cache=False, **more)

    recorder, config = Recorder(), tiny_config(family, **copy.deepcopy(NEEDS.get(family, {})))
    model = xqajit.read_model(config)
    xqajit.integrations.transformers.register()
    for name in ("decode_attention", "sdpa"):
        monkeypatch.setattr(xqajit, name, partial(recorded, getattr(xqajit, name)))
    try:
        listed = shapes(for_transformers.specs(model, dtype="bf16"))
    except xqajit.SpecError:
        with pytest.raises(Exception):  # noqa: B017, since each model fails in its own way
            run()
    else:
        run()
        assert recorder.specs and shapes(recorder.specs) <= listed


@pytest.mark.parametrize("kv_dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_a_runtime_on_flash_attention_launches_exactly_the_listed_kernels(monkeypatch, kv_dtype):
    def noted(function, first, *arguments, engine, **options):
        function(first, *arguments, engine=recorder, **options)
        return first

    def zeros(*shape, dtype=torch.bfloat16):
        return torch.zeros(shape, dtype=dtype)

    recorder, offsets = Recorder(), torch.tensor([0, 1], dtype=torch.int32)
    for name in ("decode_attention", "append_kv", "apply_rope"):
        monkeypatch.setattr(xqajit, name, partial(noted, getattr(xqajit, name)))
    q, k, cos = zeros(1, 1, 4, 64), zeros(1, 1, 2, 64), zeros(9, 32)
    flash_attn.flash_attn_func(q, k, k)
    flash_attn.flash_attn_varlen_func(q[0], k[0], k[0], offsets, offsets, 1, 1)
    new = {"k": k.to(kv_dtype), "v": k.to(kv_dtype)}
    rotated = new | {"rotary_cos": cos, "rotary_sin": cos, "rotary_interleaved": False}
    longer = rotated | dict.fromkeys("kv", zeros(1, 2, 2, 64, dtype=kv_dtype))
    for table, given in product([None, offsets[None, :1]], [{}, new, rotated, longer]):
        caches = zeros(2, 1, 256, 2, 64, dtype=kv_dtype)
        flash_attn.flash_attn_with_kvcache(q, *caches, cache_seqlens=3, block_table=table, **given)
    model = xqajit.read_model(
        {"model_type": "llama", "hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    )
    assert recorder.specs == set(for_flash_attn.specs(model, kv_dtype=kv_dtype, max_q_len=1))


def test_flash_attention_serves_mla_through_qv_and_no_sparse_model():
    specs = for_flash_attn.specs(xqajit.read_model({"model_type": "deepseek_v3"}), tp=8, page_size=64)
    assert {xqajit.MlaSpec(16, page_size=64), xqajit.DecodeSpec(192, 16, 16, page_size=None, v_size=128)} <= set(specs)
    with pytest.raises(xqajit.SpecError, match="leave out --for"):
        for_flash_attn.specs(xqajit.read_model({"model_type": "hy_v4"}))


def test_vllms_blocks_grow_in_the_narrower_layers():
    sizes = {"num_attention_heads": 16, "num_key_value_heads": 8, "num_global_key_value_heads": 2}
    model = xqajit.read_model({"model_type": "gemma4_text", **sizes})
    pages = {
        tp: {(x.head_size, x.page_size) for x in for_vllm.specs(model, tp=tp) if x.op == "decode"} for tp in (1, 8)
    }
    assert pages == {1: {(256, 16), (512, 32)}, 8: {(256, 32), (512, 16)}}


def test_vllms_list_serves_a_model_whose_window_is_disabled():
    windowed, whole = (xqajit.read_model({"model_type": "mistral", "sliding_window": size}) for size in (4096, None))
    assert set(for_vllm.specs(whole)) <= set(for_vllm.specs(windowed))


def test_vllm_expands_minicpm3s_latents():
    specs = for_vllm.specs(xqajit.read_model({"model_type": "minicpm3"}), tp=2)
    assert xqajit.DecodeSpec(96, 20, 20) in specs
    assert {spec.op for spec in specs} == {"decode", "append_kv", "find_prefixes"}


@pytest.mark.parametrize(
    ("family", "message"),
    [("hy_v4", "sparse"), ("mimo_v2", "DIFFKV")],
)
def test_what_cannot_be_listed_for_vllm_is_refused(family, message):
    model = xqajit.read_model({"model_type": family})
    with pytest.raises(xqajit.SpecError, match=message):
        for_vllm.specs(model)


@pytest.mark.parametrize(
    ("family", "op"),
    [("qwen3_5_text", "gated_delta_rule"), ("kimi_linear", "gated_delta_rule"), ("nemotron_h", "mamba2")],
)
def test_a_hybrid_needs_no_block_size_for_vllm(family, op):
    model = xqajit.read_model({"model_type": family})

    def pages(**choices):
        return {spec.page_size for spec in for_vllm.specs(model, **choices) if spec.op in ("decode", "mla")} - {None}

    assert pages() == pages(tp=2, kv_dtype="fp8") == {64} and pages(page_size=576) == {64, 576}
    assert {op, "causal_conv1d"} <= {spec.op for spec in for_vllm.specs(model)}


def test_vllms_mamba2_needs_only_the_recurrent_kernels():
    assert {spec.op for spec in for_vllm.specs(xqajit.read_model({"model_type": "mamba2"}))} == {
        "mamba2",
        "causal_conv1d",
    }
