"""`warm --for`: each family gets what the integration launches, or a refusal."""

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch

import xqajit
from tests.models.settings import NEEDS
from tests.models.test_specs import Recorder
from tests.models.tiny import random_model, tiny_config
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
    [("qwen3_5_text", "--page-size"), ("falcon_h1", "--page-size"), ("hy_v4", "sparse"), ("mimo_v2", "DIFFKV")],
)
def test_what_cannot_be_listed_for_vllm_is_refused(family, message):
    model = xqajit.read_model({"model_type": family})
    with pytest.raises(xqajit.SpecError, match=message):
        for_vllm.specs(model)
    if model.hybrid:
        assert {spec.page_size for spec in for_vllm.specs(model, page_size=528) if spec.op == "decode"} == {528}
