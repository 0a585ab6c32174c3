"""Tiny hybrids on our recurrent kernels, against the same models on transformers' own code in float32."""

import copy
import inspect
from collections import Counter
from itertools import pairwise

import pytest
import torch
import transformers

import xqajit
from tests.marks import quick_only, slow
from tests.models.settings import NEEDS
from tests.models.tiny import random_model, tiny_config
from xqajit.integrations.transformers import enable_recurrences, kernels
from xqajit.jit.arch import Arch
from xqajit.jit.op import kernels_of, op_of

SMALL = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
MIXED = {"layer_types": ["linear_attention", "full_attention"]}
DELTA = MIXED | {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_value_heads": 4}
MAMBA = {"mamba_n_heads": 4, "mamba_n_groups": 2, "mamba_d_state": 16}
CHANGES = {
    "qwen3_5_text": DELTA,
    "kimi_linear": MIXED | {"linear_head_dim": 16},
    "mamba2": {"num_heads": 4, "head_dim": 16, "state_size": 16, "n_groups": 2, "time_step_limit": (0.01, 0.5)},
    "qwen3_next": DELTA,
    "olmo_hybrid": DELTA,
    "granitemoehybrid": MIXED | MAMBA,
    "falcon_h1": MAMBA | {"mamba_d_ssm": 64},
}
TOKENS = torch.randint(3, 64, (2, 40), generator=torch.Generator().manual_seed(0))


class Listing(xqajit.Emulator):
    def __init__(self):
        super().__init__("sm_90a", sm_count=1)
        self.entries = Counter()

    def launch(self, ptx, **options):
        self.entries[ptx.split(".entry ")[1].split("(")[0]] += 1
        super().launch(ptx, **options)


@pytest.fixture
def launched():
    emulator = Listing()
    xqajit.integrations.transformers.register(xqajit.Engine(emulator=emulator))
    with torch.no_grad():
        yield emulator.entries


def model_of(family, attention, dtype=torch.float32):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {family}")
    config = tiny_config(family, **copy.deepcopy(NEEDS.get(family, {}) | SMALL | CHANGES[family]))
    model = random_model(config, attention, dtype)
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):  # or a wrong state would fade before it shows
            weight.data.fill_(-3)
        elif name.endswith("dt_bias"):
            weight.data.fill_(-1)
    return model


def in_steps(model):
    """The logits of a prompt, a continuation, and three decode steps."""
    names = inspect.signature(model.forward).parameters
    name = next(name for name in ("cache", "cache_params", "past_key_values") if name in names)
    cache, cuts = transformers.DynamicCache(config=model.config), [0, 20, 37, 38, 39, 40]
    steps = [model(TOKENS[:, a:b], use_cache=True, **{name: cache}) for a, b in pairwise(cuts)]
    return torch.cat([step.logits for step in steps], 1).float()


def assert_close(logits, expected, tolerance):
    assert (logits - expected).norm(dim=-1).max() < tolerance * expected.norm(dim=-1).mean()


@pytest.mark.parametrize("family", quick_only(["mamba2"], CHANGES))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-2), slow(torch.float32, 1e-4)], ids=str)
def test_prefill_and_decode_give_transformers_logits(launched, family, dtype, tolerance):
    ours, theirs = model_of(family, "xqajit", dtype), model_of(family, "eager", dtype).float()
    expected = in_steps(theirs)
    assert not launched
    assert_close(in_steps(ours), expected, tolerance)

    listed = [
        spec for spec in kernels.specs(xqajit.read_model(ours.config), dtype=dtype) if not hasattr(spec, "max_q_len")
    ]
    entries = {op_of(each).plan(each, Arch(90)).entry for spec in listed for each in kernels_of(spec, Arch(90))}
    assert len(entries) == (2 if dtype == torch.float32 else 4) and entries <= set(launched)
    assert launched["xqajit_causal_conv1d"] % 5 == 0


def test_a_loaded_model_moves_onto_the_kernels_and_back(launched):
    model = model_of("mamba2", "eager", torch.float16)
    with pytest.raises(xqajit.InputError, match="attn_implementation='eager'"):
        enable_recurrences(model)
    model.config._attn_implementation = "xqajit"
    enable_recurrences(model)
    model(TOKENS[:, :2], use_cache=False)
    assert launched == {"xqajit_causal_conv1d": 2, "xqajit_mamba2": 2}
    model.config._attn_implementation = "eager"
    model(TOKENS[:, :2], use_cache=False)
    assert launched.total() == 4


def test_gradients_stay_with_transformers(launched):
    model = model_of("mamba2", "xqajit")
    with torch.enable_grad():
        model(TOKENS[:, :4], use_cache=False).logits.square().sum().backward()
    assert not launched and model.backbone.layers[0].mixer.A_log.grad.any()


@pytest.mark.slow
def test_a_hybrid_compiles_whole(launched):
    model = model_of("qwen3_5_text", "xqajit", torch.float16)
    expected = model(TOKENS, use_cache=False).logits
    launched.clear()
    logits = torch.compile(model, fullgraph=True, backend="aot_eager")(TOKENS, use_cache=False).logits
    assert_close(logits.float(), expected.float(), 1e-3)
    assert launched["xqajit_gated_delta_rule_scan"] == 1
