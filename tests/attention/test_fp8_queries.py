"""e4m3 queries over an e4m3 cache. The seeded draws combine them with the other features."""

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, decode, profiled, sample, small
from tests.marks import slow
from xqajit.jit.arch import Arch
from xqajit.ops.attention.plan import plan, tiling_of
from xqajit.ops.mla.cases import build as build_mla

DECODE = small(dtype="fp8")


def test_the_result_is_bfloat16_and_bytes_stand_for_e4m3(engine):
    case = sample(DECODE, [70, 0, 33], q_scale=0.375)
    out, _ = check(case, engine)
    as_bytes = {name: case.arguments[name].view(np.uint8) for name in ("q", "k_cache", "v_cache")}
    allocated, _ = decode(case, engine, out=None, **as_bytes)
    assert allocated.dtype.name == "bfloat16" and allocated.tobytes() == out.tobytes()


def fp8_products(profile):
    return [opcode for opcode in profile.opcodes if "e4m3.e4m3" in opcode or "kind::f8f6f4" in opcode]


@pytest.mark.parametrize(
    ("arch", "page_size"), [("sm_90a", 16), slow("sm_90a", 1), slow("sm_100", 16), slow("sm_89", 16)]
)
def test_a_prefill_multiplies_in_fp8_and_takes_q_at_any_address(emulated, arch, page_size):
    engine, case = emulated(arch), sample(small(dtype="fp8", page_size=page_size, max_q_len=17), [600], 40, window=530)
    assert fp8_products(profiled(case, engine))
    aligned, q = case.arguments["out"].tobytes(), case.arguments["q"]
    shifted = np.pad(q, [(0, 0)] * 3 + [(8, 0)])[..., 8:]
    assert decode(case, engine, q=shifted, out=None)[0].tobytes() == aligned


@pytest.mark.parametrize("arch", ["sm_90a", slow("sm_100"), slow("sm_120")])
def test_wide_mla_multiplies_in_fp8_wherever_q_is_divided(emulated, arch):
    spec = xqajit.MlaSpec(64, dtype="fp8")
    engine, case = emulated(arch, 1), build_mla(spec, "sample", [200], 1)
    assert fp8_products(profiled(case, engine, xqajit.mla_decode))
    whole, q = case.arguments["out"].tobytes(), case.arguments["q"]
    for end in 256, 248:
        parts = {"q": (q[..., :end].copy(), q[..., end:].copy()), "out": None}
        assert xqajit.mla_decode(**case.arguments | parts, engine=engine)[0].tobytes() == whole


@pytest.mark.parametrize(("arch", "family"), [("sm_90a", "wgmma"), ("sm_100", "tcgen05"), slow("sm_120", "mma")])
def test_every_size_of_whole_chunks_has_a_plan_that_multiplies_in_fp8(arch, family):
    common = {"dtype": "fp8", "family": family, "max_q_len": 99, "draft_mask": True}
    for size in range(16, 513, 16):
        for spec in xqajit.DecodeSpec(size, 8, 1, **common), xqajit.MlaSpec(8, size + 32, size, **common):
            assert tiling_of(plan(spec, Arch.parse(arch))).multiplies_in_fp8, spec


def test_a_bad_scale_in_an_array_gives_nan(engine):
    out, _ = decode(sample(DECODE, [70, 33]), engine, q_scale=np.float32([-1]))
    assert np.isnan(out.astype(np.float32)).all()


def test_new_tokens_and_results_may_have_different_16_bit_types(engine):
    check(sample(small(dtype="fp8", rope_style="neox", new_dtype="fp16"), [70, 33]), engine)


@pytest.mark.parametrize(
    ("named", "changes"),
    [
        ("not float8_e5m2", {"kv_dtype": "e5m2"}),
        ("not nvfp4", {"kv_dtype": "nvfp4"}),
        ("not int8", dict.fromkeys(("k_cache", "v_cache"), np.zeros((2, 16, 2, 64), np.int8))),
        ("q_scale has shape", {"q_scale": np.ones(2, np.float32)}),
        ("k_new has type", dict.fromkeys(("k_new", "v_new"), np.zeros((1, 2, 64), np.uint8))),
    ],
)
def test_a_wrong_argument(engine, named, changes):
    with pytest.raises(xqajit.InputError, match=named):
        decode(sample(DECODE, [5]), engine, **changes)
