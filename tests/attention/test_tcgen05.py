"""Blackwell's family, where it differs from the others."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import xqajit
from benchmarks import nvdisasm
from benchmarks.report import blackwell, sass
from tests.attention.draws import NARROW_AND_SPARSE, draw_decode, draw_mla, draw_sdpa
from tests.attention.running import check, decode, profiled, sample, skip_without
from tests.attention.test_bad_data import invalidate
from tests.attention.test_variants import FIELDS
from tests.emulator import harness
from tests.emulator.modes import only_tritons_modes
from tests.marks import quick_only
from xqajit.jit.arch import Arch
from xqajit.jit.op import kernels_of, op_of
from xqajit.jit.render import environment
from xqajit.ops.attention.plan import plan
from xqajit.ops.cases import relative_error
from xqajit.ops.decode.reference import Reference
from xqajit.ops.mla.cases import build as build_mla
from xqajit.ops.sdpa.cases import build as build_sdpa
from xqajit.ops.sparse.cases import build as build_sparse

B200 = Arch(100)
PREFILL = xqajit.DecodeSpec(128, 4, 1, dtype="float16", max_q_len=100, family="tcgen05")
NARROW = replace(PREFILL, max_q_len=1)
MASKED = xqajit.SdpaSpec(72, 2, 1, mask="boolean", max_q_len=40)
CLIMBING = np.float32([0, 0.02, 0.1, 1])  # slopes, with which later tiles rescale some rows' output
CASES = {
    "two softmax groups": (PREFILL, lambda spec: sample(spec, [600, 0, 90], [90, 0, 70], alibi_slopes=CLIMBING)),
    "MLA": (xqajit.MlaSpec(40), lambda spec: build_mla(spec, "sample", [500, 3], 1)),
    "held queries": (
        replace(NARROW, head_size=256, dtype="bfloat16", kv_dtype="fp8", rope_style="neox", draft_mask=True),
        lambda spec: sample(spec, [300, 20], 20),
    ),
    "appending, laps into the ring": (replace(NARROW, fused_append=True), lambda spec: sample(spec, [1500], 9)),
    "a mask in vectors": (MASKED, lambda spec: build_sdpa(spec, "sample", 1, 40, 144)),
    "a mask off its alignment": (MASKED, lambda spec: build_sdpa(spec, "sample", 1, 40, 133)),
}


@pytest.mark.parametrize("name", quick_only(["two softmax groups", "MLA"], CASES))
def test_it_matches_float64_with_only_modes_that_triton_uses_too(emulated, name):
    spec, build = CASES[name]
    engine = emulated("sm_100", sm_count=3)
    with only_tritons_modes():
        check(build(spec), engine, op_of(spec).function)
    assert engine.compile(spec, "sm_100").stack_bytes == 0


def test_a_tile_of_gaps_costs_no_product_and_a_list_of_them_gives_zeros(emulated):
    spec = xqajit.SparseMlaSpec(32, kv_dtype="fp8_ds_mla")
    short, padded = build_sparse(spec, "", [100]), build_sparse(spec, "", [100, 100])
    padded.arguments["slots"] = np.pad(padded.arguments["slots"], [(0, 0), (64, 192)], constant_values=-1)
    padded.arguments["slots"][1] = -1
    profiles = [profiled(case, emulated("sm_100", sm_count=1), xqajit.sparse_mla) for case in (short, padded)]
    products = [profile.opcodes["tcgen05.mma.cta_group::1.kind::f16"] for profile in profiles]
    assert products[0] == products[1] > 0 and not padded.arguments["out"][1].any()


def test_an_output_off_its_alignment(emulated):
    case = sample(NARROW, [70], 9)
    case.arguments["out"] = np.zeros((1, 9, 4, 129), np.float16)[..., 1:]
    check(case, emulated("sm_100"))


def test_a_bad_page_invalidates_its_own_sequence(emulated):
    invalidate(sample(NARROW, [20, 900, 9]), emulated("sm_100", sm_count=3), "page_table", (1, 30), -7, 1)


@pytest.mark.parametrize("scale", [0.0, 3.0, 3e9, -1e7])
def test_logits_of_any_size(emulated, scale):
    case = sample(NARROW, [3, 400], scale=scale)
    for name in ("q", "k_cache"):  # whole numbers, whose products float32 sums exactly
        case.arguments[name][...] = np.round(8 * case.arguments[name]) / (1 if abs(scale) > 9 else 8)
    want = Reference(**case.arguments).results()[0]
    assert relative_error(decode(case, emulated("sm_100", sm_count=1))[0], want) < case.tolerance


def test_the_polynomial_exponential():
    parts = ("ptx/math.cuh", "ptx/pairs.cuh", "common/exp2_pairs.cuh")
    preamble = "".join(environment().get_template(part).render() for part in parts)
    x = np.float32([np.nan, -np.inf, -3e38, -127, 0, *np.linspace(-125, 9, 2043)])
    y, body = x.copy(), "((float2*)y)[t] = exp2_by_polynomial(((float2*)y)[t]);"
    harness.run(body, threads=1024, preamble=preamble, emulator=xqajit.Emulator("sm_100a"), y=y)
    np.testing.assert_array_equal(y[:5], [np.nan, 0, 0, 0, 1])
    np.testing.assert_allclose(y[5:], np.exp2(x[5:].astype(np.float64)), rtol=4e-6)


def test_auto_takes_it_for_the_work_that_wgmma_gets_on_hopper():
    specs = [xqajit.DecodeSpec(128, 32, 8), xqajit.MlaSpec(16), xqajit.SdpaSpec(64, 8, 8)]
    specs += [replace(specs[0], **change) for change in ({"rope_style": "neox"}, {"skip_softmax": True})]
    for spec in (variant for each in specs for variant in each.row_tile_variants()):
        hopper, *blackwells, others = (plan(spec, Arch(number)).choices["family"] for number in (90, 100, 103, 120))
        assert blackwells == [hopper.replace("wgmma", "tcgen05")] * 2 and others == "mma"


@pytest.mark.parametrize("number", [90, 100])
def test_auto_takes_mma_for_a_tiling_that_only_it_has_and_says_why(number):
    spec, arch = replace(PREFILL, family="auto"), Arch(number)
    own = plan(spec, arch).choices
    assert "arithmetic is the limit" in own["why"]
    for name, value in {"tile_tokens": 16, "warps": 2, "blocks_per_sm": 2}.items():
        choices = plan(replace(spec, **{name: value}), arch).choices
        assert (choices["family"], choices[name]) == ("mma", value)
        assert choices["why"].startswith(f"no {own['family']} tiling with {name}={value} fits")


def test_every_shape_has_a_plan():
    for size, count, kv_dtype in itertools.product(range(8, 513, 8), (1, 99), (None, "fp8")):
        common = {"max_q_len": count, "family": "tcgen05"}
        for spec in (
            xqajit.DecodeSpec(size, 8, 1, kv_dtype=kv_dtype, draft_mask=True, **common),
            xqajit.MlaSpec(8, v_size=size, kv_dtype=kv_dtype, draft_mask=True, **common),
            xqajit.SdpaSpec(size, 8, 1, 520 - size, mask="added", **common),
        ):
            assert plan(spec, B200).context["tiling"].allocated_columns <= 512, spec


@pytest.mark.parametrize("kv_dtype", ["float16", pytest.param("fp8", marks=pytest.mark.slow)])
def test_the_workers_claim_no_more_registers_than_the_others_shed(emulated, kv_dtype):
    """Or they would wait for ever, which the emulator cannot see."""
    spec = replace(PREFILL, kv_dtype=kv_dtype)
    tiling, built = plan(spec, B200).context["tiling"], emulated().compile(spec, "sm_100")
    others = tiling.product_registers + tiling.producer_registers * tiling.widens_boxes
    assert 2 * tiling.worker_registers + others <= built.registers * tiling.threads // 128


def test_no_pipe_holds_prefill_far_below_the_tensor_cores_peak(emulated):
    loop = blackwell.main_loop(PREFILL, B200, nvdisasm.disassemble(emulated().compile(PREFILL, "sm_100").cubin))
    assert loop["Special"] == 2 * 96 * 8 and loop["Issue"] < 0.7 * loop["Tensor"] and loop["Bound, % of peak"] >= 70


@pytest.mark.slow
def test_the_report_counts_the_widening(emulated):
    listing = nvdisasm.disassemble(emulated().compile(replace(PREFILL, kv_dtype="fp8"), "sm_100").cubin)
    pairs_in_a_panel = 32
    assert sum(each.pipe == "Convert" for each in sass.widening_step(listing)) == pairs_in_a_panel


@pytest.mark.slow
def test_a_gathering_producer_starts_a_tile_before_it_waits_for_the_last(emulated):
    """Otherwise each tile would take a further turn, with an empty group of copies."""
    spec, engine = replace(NARROW, page_size=4, stages=4, tile_tokens=64), emulated("sm_100", sm_count=1)
    with engine.emulator.profile() as profile:
        engine.kernel(spec)(**sample(spec, [256]).arguments)
    producers = workers = tiles = 4
    assert profile.opcodes["cp.async.commit_group"] == producers * (tiles + 1) + workers


@pytest.mark.slow
def test_two_teams_pass_tiles_of_gaps(emulated):
    case = build_sparse(xqajit.SparseSpec(64, 130, 1, family="tcgen05"), "", [900, 300, 64], gaps=0.1)
    slots = case.arguments["slots"]
    slots[0, ..., :128] = slots[0, ..., 192:640] = slots[0, ..., 832:] = slots[2] = -1
    for sm_count in (1, 7):
        check(case, emulated("sm_100", sm_count), xqajit.sparse_attention)


@pytest.mark.slow
def test_a_variant(emulated):
    spec, engine = xqajit.SdpaSpec(64, 4, 2, mask="added", max_q_len=90, **FIELDS), emulated("sm_100")
    for case in op_of(spec).cases(spec):
        check(case, engine, xqajit.sdpa)
    assert engine.compile(spec, "sm_100").stack_bytes == 0


def drawn(seed):
    kinds = [draw_decode, draw_mla, draw_decode, draw_sdpa, *NARROW_AND_SPARSE]
    return kinds[seed % len(kinds)](seed, "tcgen05")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(11))
def test_any_combination_matches_float64(emulated, seed):
    spec, arch, sm_count, case = drawn(seed)
    engine = emulated(arch, sm_count)
    assert not any(engine.compile(each, arch).stack_bytes for each in kernels_of(spec, Arch.parse(arch)))
    check(case, engine, op_of(spec).function)


@pytest.mark.parametrize("seed", range(33))
def test_any_combination_matches_float64_on_a_gpu(mirrored, seed):
    skip_without("tcgen05", mirrored)
    spec, _, _, case = drawn(seed)
    check(case, mirrored, op_of(spec).function)
