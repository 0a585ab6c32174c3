"""The recurrences and the convolution against float64, at the edges of their shapes and of their numbers."""

from dataclasses import replace

import numpy as np
import pytest

import xqajit
from tests.marks import quick_only, slow
from tests.recurrent.running import (
    CONVOLUTION,
    DELTA,
    FLOAT32,
    KDA,
    MAMBA,
    RECURRENCES,
    WKV,
    case_of,
    check_prefill,
    check_step,
    one_prefill,
)
from tests.rope.streaming import ARCHS, check_cases
from xqajit import CausalConv1dSpec, GatedDeltaRuleSpec, Mamba2Spec, RwkvSpec
from xqajit.jit.arch import Arch
from xqajit.jit.op import kernels_of, op_of
from xqajit.ops.cases import TOLERANCE
from xqajit.ops.recurrent.cases import Step, recurrent_error
from xqajit.ops.rwkv.reference import rwkv


@pytest.mark.parametrize("spec", [*RECURRENCES, *FLOAT32, CONVOLUTION, CausalConv1dSpec(2, "float32")], ids=str)
def test_edge_cases(engine, spec):
    check_cases(engine, spec)


@pytest.mark.slow
def test_edge_cases_without_hoppers_instructions(emulated):
    check_cases(emulated("sm_80"), KDA)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "arch"),
    [
        (DELTA, "sm_80"),
        (DELTA, "sm_120"),
        (GatedDeltaRuleSpec(128, dtype="float16", by_channel=True), "sm_90a"),
        (GatedDeltaRuleSpec(96, 192, "float16"), "sm_90a"),
        (GatedDeltaRuleSpec(64, 256), "sm_90a"),
        (GatedDeltaRuleSpec(256, 16, by_channel=True), "sm_120"),
        (GatedDeltaRuleSpec(48, 32, chunk_tokens=16, stages=4), "sm_100"),
        (Mamba2Spec(64), "sm_90a"),
        (Mamba2Spec(80, 256), "sm_89"),
        (RwkvSpec(128, "float16", "gla"), "sm_90a"),
        (CausalConv1dSpec(3, "float16"), "sm_80"),
    ],
    ids=str,
)
def test_other_shapes_and_architectures(emulated, spec, arch):
    engine = emulated(arch)
    for case in op_of(spec).cases(spec):
        assert case.error(engine.kernel(spec)(**case.arguments), case.arguments) <= case.tolerance, case.name


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_120"])
def test_the_kernels_of_real_models_have_no_stack_frame(emulated, arch):
    for spec in DELTA, replace(DELTA, by_channel=True), Mamba2Spec(64), WKV, CONVOLUTION:
        for kernel in kernels_of(spec, Arch.parse(arch)):
            assert not emulated().compile(kernel, arch).stack_bytes, kernel


@pytest.mark.parametrize("arch", ARCHS)
def test_every_size_has_a_plan_that_fits(arch):
    arch = Arch.parse(arch)
    for keys in range(16, 257, 16):
        for values, by_channel in (16, False), (128, False), (256, True):
            spec = GatedDeltaRuleSpec(keys, values, by_channel=by_channel, part="scan")
            assert op_of(spec).plan(spec, arch).shared_bytes <= arch.shared_bytes_per_block()


@pytest.mark.parametrize("sm_count", [1, 64])
def test_teams_apart_or_together_and_any_group_of_heads(emulated, sm_count):
    check_step(emulated(sm_count=sm_count), DELTA, Step("", [70], heads=6, shared_heads=2, raw_gates=True))


@pytest.mark.parametrize("spec", RECURRENCES, ids=str)
def test_any_decay_from_0_to_1(engine, spec):
    given, rng = one_prefill(spec), np.random.default_rng(1)
    name, extremes = {
        "gated_delta_rule": ("g", [-np.inf, -3e4, -9, -1e-3, *[0] * 6]),
        "mamba2": ("dt", [400, 30, *[-3] * 8, -200]),
        "rwkv": ("w", [0, 1e-38, 1e-4, *[1] * 7]),
    }[spec.op]
    given[name][:] = rng.choice(np.float32(extremes), given[name].shape)
    check_prefill(engine, spec, given)


@pytest.mark.parametrize(("spec", "name", "value"), [(DELTA, "g", 0.02), (WKV, "w", 1.02), (KDA, "g", 0.043)], ids=str)
def test_a_decay_above_1_is_computed_as_given(engine, spec, name, value):
    given = one_prefill(spec, 70)
    given[name][::2] = value
    check_prefill(engine, spec, given)


@pytest.mark.parametrize("spec", [DELTA, KDA, MAMBA, slow(WKV), slow(RwkvSpec(128, "float16", "gla"))], ids=str)
@pytest.mark.parametrize("first", quick_only([66], [0, 66]))
def test_a_state_may_grow_a_millionfold_within_a_chunk(engine, spec, first):
    given = one_prefill(spec, first + 14)
    names = {"gated_delta_rule": ("q", "g", 1.4), "mamba2": ("c", "dt", 1.1), "rwkv": ("r", "w", 4)}
    queries, gate, growing = names[spec.op]
    if spec.op == "mamba2":
        given["a"][:], given["dt"][:] = 1, -9
    given[gate][first + 2 : first + 12] = growing
    given[queries][first:] *= 2**-12  # or the outputs would leave float16's range
    check_prefill(engine, spec, given)


def test_a_slight_growth_does_not_overflow_large_float16_queries(engine):
    given = one_prefill(KDA, 64) | {"normalize": True}
    given["g"][:], given["q"][..., 0] = 0.04, 2e4
    check_prefill(engine, KDA, given)


@pytest.mark.parametrize(("tokens", "decay"), [(70, 5), slow(2048, 1.2)])
def test_an_empty_channel_stays_empty_where_its_decays_multiply_to_infinity(engine, tokens, decay):
    """The product is that of a chunk, or of a segment."""
    given = one_prefill(WKV, tokens)
    given["w"][..., 5], given["k"][..., 5], given["state"][:, 5] = decay, 0, 0
    check_prefill(engine, WKV, given)


def test_only_the_growing_head_of_a_step_goes_token_by_token(engine):
    step = Step("", [20, 1, 20], {"state_slots": [2, 0, 1]})
    results = []
    for g in 0, 1:
        given = case_of(DELTA, step).arguments
        given["g"][30, 1] = g
        results.append(xqajit.gated_delta_rule(**given, engine=engine))
    by_token = case_of(DELTA, step).arguments | {"g": given["g"], "batch_invariant": True}
    results[0][21:, 1] = xqajit.gated_delta_rule(**by_token, engine=engine)[21:, 1]
    assert results[0].tobytes() == results[1].tobytes()
    assert given["state"][1, 1].tobytes() == by_token["state"][1, 1].tobytes()


@pytest.mark.parametrize("spec", [DELTA, KDA], ids=str)
@pytest.mark.parametrize("spread", [0, 0.3])
def test_a_run_of_similar_keys(engine, spec, spread):
    given = one_prefill(spec) | {"normalize": True}
    given["k"][:] = given["k"][:1].astype(np.float32) + spread * given["k"].astype(np.float32)
    given["g"][:], given["beta"][:] = -5e-4, 1
    check_prefill(engine, spec, given)


@pytest.mark.parametrize(
    ("spec", "factors"),
    [
        (KDA, {"state": 1e7, "q": 1e-2, "scale": 1e-3}),
        (KDA, {"state": 1e-4, "v": 1e-3}),
        (KDA, {"state": 0, "beta": 1e-4, "scale": 1e4}),
        (MAMBA, {"state": 1e6, "c": 1e-3}),
        (MAMBA, {"b": 300, "c": 300, "x": 1e-3}),
    ],
    ids=str,
)
def test_float16_keeps_its_accuracy_where_states_or_scores_leave_its_range(engine, spec, factors):
    given = one_prefill(spec, 70)
    check_prefill(engine, spec, given | {name: given[name] * factor for name, factor in factors.items()})


@pytest.mark.parametrize(("spec", "gate", "forgetting"), [(KDA, "g", -np.inf), (MAMBA, "dt", 3000)], ids=str)
@pytest.mark.parametrize("token", [0, 20])
def test_float16_keeps_the_small_values_behind_a_huge_state_that_is_forgotten(engine, spec, gate, forgetting, token):
    given = one_prefill(spec, 40)
    given["state"] = given["state"] * 1e7
    given[gate][token] = forgetting
    given["q" if spec is KDA else "c"][:token] = 0  # or those outputs would overflow
    given["v" if spec is KDA else "x"][token] = 1e-3
    check_prefill(engine, spec, given)


def test_a_negative_decay_spoils_a_prefill_from_its_token_on(engine):
    given = one_prefill(WKV, 100)
    want = rwkv(**given)[0]
    given["w"][37, 0, 5], want[37:] = -0.1, np.nan
    y = xqajit.wkv6(**given | {"state": given["state"][None]}, offsets=np.int32([0, 100]), engine=engine)
    assert recurrent_error(y, want) <= TOLERANCE["bfloat16"]


@pytest.mark.parametrize("spec", [KDA, MAMBA, CONVOLUTION], ids=str)
def test_batch_invariant_calls_have_the_same_bits_however_they_are_cut(engine, spec):
    step, function = Step("", [40], {"batch_invariant": True}, raw_gates=True), op_of(spec).function
    whole, parts = case_of(spec, step).arguments, case_of(spec, step).arguments
    y = function(**whole, engine=engine)
    for start, end in (0, 1), (1, 37), (37, 40):
        part = function(**parts | {"offsets": np.int32([start, end])}, engine=engine)
        assert part[start:end].tobytes() == y[start:end].tobytes()
    assert whole["state"].tobytes() == parts["state"].tobytes()
