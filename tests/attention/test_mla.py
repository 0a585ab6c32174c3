import numpy as np
import pytest

import xqajit
from tests.attention.running import check, profiled
from tests.marks import slow
from xqajit.jit.arch import Arch
from xqajit.ops.attention.plan import plan, tiling_of
from xqajit.ops.attention.tiers import tiers_of
from xqajit.ops.mla.cases import build


@pytest.mark.parametrize(
    ("arch", "spec", "opcode"),
    [
        slow("sm_90a", xqajit.MlaSpec(128, page_size=64), "wgmma.mma_async"),
        ("sm_120", xqajit.MlaSpec(128, dtype="fp8", page_size=64), "mma.sync"),
    ],
    ids=["sm_90a", "sm_120"],
)
def test_128_heads(emulated, arch, spec, opcode):
    profile = profiled(build(spec, "sample", [150, 0], 1), emulated(arch, 2), xqajit.mla_decode)
    assert any(name.startswith(opcode) for name in profile.opcodes)


def test_warpgroups_that_take_no_turns_both_wait_for_a_pages_tail_to_be_zeroed(emulated):
    spec = xqajit.MlaSpec(72, 384, 256, max_q_len=2)
    tiling = tiling_of(plan(spec, Arch(90)))
    assert tiling.rows == 128 and tiling.uses_tma and not tiling.is_pipelined
    check(build(spec, "sample", [70, 203], 2, window=150), emulated(sm_count=1), xqajit.mla_decode)


@pytest.mark.parametrize("number", [90, 100, 103])
@pytest.mark.parametrize("kv_dtype", [None, "fp8", "int8", "fp8_ds_mla"])
def test_up_to_16_rows_are_not_padded_to_64(number, kv_dtype):
    for heads, count in (1, 1), (8, 1), (8, 2), (16, 1), (16, 2), (17, 1), (128, 1):
        spec = xqajit.MlaSpec(heads, kv_dtype=kv_dtype, max_q_len=count)
        assert plan(spec, Arch(number)).choices["rows"] == next(
            rows for rows in (8, 16, 64) if rows >= min(64, heads * count)
        )
    assert plan(xqajit.SparseMlaSpec(16, kv_dtype=kv_dtype), Arch(number)).choices["family"] == "mma"


def test_decodes_drafts_and_prompts_each_have_a_launch():
    tiers = tiers_of(xqajit.MlaSpec(16, max_q_len=40), Arch(90), 40)
    assert [(tier.counts, tier.spec.shape().row_tile) for tier in tiers] == [
        ((1, 1), 16),
        ((2, 16), 64),
        ((17, 40), 64),
    ]


@pytest.mark.parametrize(
    ("heads", "kv_dtype", "token_bytes"),
    [(16, None, 1152), (16, "fp8", 576), slow(16, "fp8_ds_mla", 656), slow(32, None, 1152)],
)
def test_each_latent_byte_is_read_once(emulated, heads, kv_dtype, token_bytes):
    spec, engine = xqajit.MlaSpec(heads, kv_dtype=kv_dtype, page_size=64), emulated(sm_count=1)
    short, long = (profiled(build(spec, "sample", [length], 1), engine, xqajit.mla_decode) for length in (128, 384))
    assert 1 <= (long.global_bytes_read - short.global_bytes_read) / (256 * token_bytes) < 1.01
    assert long.bank_conflicts == short.bank_conflicts


def test_q_as_a_pair(engine):
    case = build(xqajit.MlaSpec(16, page_size=64), "sample", [70, 2], 2)
    q = case.arguments["q"]
    parts = q[..., :512].copy(), np.concatenate([q[..., :1], q[..., 512:]], -1)[..., 1:]
    out, _ = xqajit.mla_decode(**case.arguments | {"q": parts, "out": None}, engine=engine)
    assert out.tobytes() == check(case, engine, xqajit.mla_decode)[0].tobytes()


@pytest.mark.parametrize("change", [{"scale": None}, {"q_scale": 2.0}, {"kv_scale": 2.0}, {"v_size": 520}], ids=str)
def test_a_wrong_argument_is_named(engine, change):
    case = build(xqajit.MlaSpec(16), "sample", [5], 1)
    with pytest.raises(xqajit.Error, match=next(iter(change))):
        xqajit.mla_decode(**case.arguments | change, engine=engine)


@pytest.mark.parametrize(
    ("arch", "sm_count", "lens"), [slow("sm_90a", 40, [5000]), ("sm_80", 7, [400, 0, 3, 130, 300])]
)
def test_splits_are_merged_by_all_their_blocks(emulated, arch, sm_count, lens):
    profile = profiled(
        build(xqajit.MlaSpec(16, page_size=64), "sample", lens, 1), emulated(arch, sm_count), xqajit.mla_decode
    )
    assert profile.launches == 2
    assert max(profile.block_bytes_read[sm_count:]) < 3 * 16 * 512 * 4


@pytest.mark.parametrize("size", [1.0, 1e30, 1e-30])
def test_packed_partial_results_keep_the_range_of_bfloat16(emulated, size):
    case = build(xqajit.MlaSpec(64, page_size=64), "sample", [1000], 1)
    given = case.arguments
    for name, factor in ("q", 1 / size), ("kv_cache", size):
        given[name] = (given[name].astype(np.float32) * factor).astype(given[name].dtype)
    profile = profiled(case, emulated("sm_90a", 4), xqajit.mla_decode)
    assert profile.global_bytes_written // (2 * 64 * 512) == 5  # Four splits and the result have two bytes a value.


def test_mma_multiplies_each_key_once(emulated):
    spec, engine = xqajit.MlaSpec(16, page_size=64), emulated("sm_80", 1)
    short, long = (profiled(build(spec, "sample", [length], 1), engine, xqajit.mla_decode) for length in (128, 384))
    (products,) = [count for name, count in (long.opcodes - short.opcodes).items() if name.startswith("mma.")]
    assert products * 8 * 16 == 256 * (576 + 512)


@pytest.mark.parametrize(("kv_dtype", "page_size"), [("fp8", 64), slow(None, 1)])
def test_hopper_gathers_what_tma_cannot_copy(emulated, kv_dtype, page_size):
    spec = xqajit.MlaSpec(32, kv_dtype=kv_dtype, page_size=page_size)
    opcodes = profiled(build(spec, "sample", [200, 0, 70], 1), emulated(), xqajit.mla_decode).opcodes
    assert {name.split(".")[0] for name in opcodes} & {"wgmma", "mma"} == {"wgmma"}


@pytest.mark.parametrize("name", ["q_scale", "kv_scale"])
def test_a_scale_of_zero_in_an_array_is_bad_data(emulated, name):
    case = build(xqajit.MlaSpec(128, dtype="fp8", page_size=64), "sample", [20], 1, **{name: np.float32([0])})
    assert np.isnan(xqajit.mla_decode(**case.arguments, engine=emulated("sm_120"))[0]).all()
