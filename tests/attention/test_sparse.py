"""What the lists of slots promise beyond the seeded draws."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import xqajit
from tests.attention.running import check, profiled
from xqajit.ops.sparse.cases import build

GQA = xqajit.SparseSpec(64, 8, 2, dtype="float16")
MLA = xqajit.SparseMlaSpec(16, kv_dtype="fp8_ds_mla", page_size=64)
KERNELS = [
    pytest.param(GQA, xqajit.sparse_attention, id="mma"),
    pytest.param(MLA, xqajit.sparse_mla, id="mma, MLA"),
    pytest.param(replace(MLA, num_q_heads=32), xqajit.sparse_mla, id="wgmma"),
]


def count(profile, *prefixes):
    return sum(number for opcode, number in profile.opcodes.items() if opcode.startswith(prefixes))


@pytest.mark.parametrize(("spec", "function"), KERNELS)
def test_an_empty_tile_costs_no_copy_and_no_product(emulated, spec, function):
    engine, short, padded = emulated(sm_count=1), build(spec, "", [128]), build(spec, "", [128])
    padded.arguments["slots"] = np.pad(short.arguments["slots"], [(0, 0), (256, 384)], constant_values=-1)
    work = [count(profiled(case, engine, function), "mma", "wgmma.mma", "cp.async.cg") for case in (short, padded)]
    assert work[0] == work[1] > 0


@pytest.mark.parametrize(("spec", "function"), KERNELS)
def test_a_bad_slot_or_count_invalidates_its_own_token_alone(engine, spec, function):
    case = build(spec, "", [300, 9, 9, 9, 9], counted=True)
    valid = check(case, engine, function)[0].copy()
    case.arguments["slots"][0, 128:256] = -1
    case.arguments["slots"][0, 200] = -(2**31)  # in a tile that is not loaded
    case.arguments["slot_counts"][1:3] = -1, 301
    out, lse = function(**case.arguments, engine=engine)
    assert np.isnan(out[:3].astype(np.float32)).all() and np.isnan(lse[:3]).all()
    assert np.allclose(out[3:].astype(np.float32), valid[3:].astype(np.float32), atol=2e-2)


def test_a_bad_slot_of_one_head_leaves_the_others(engine):
    case = build(GQA, "", [40], each_head=True)
    case.arguments["slots"][0, 1, 7] = -(2**31)
    out = xqajit.sparse_attention(**case.arguments, engine=engine)[0]
    assert np.isfinite(out[0, :4]).all() and np.isnan(out[0, 4:]).all()


def test_a_repeated_slot_counts_each_time(engine):
    case = build(GQA, "", [5])
    case.arguments["slots"] = case.arguments["slots"][:, [0, 0, 0, 1, 2]].copy()
    check(case, engine, xqajit.sparse_attention)


@pytest.mark.parametrize("empty", ["slots", "cache", "tokens"])
def test_nothing_to_attend_to_gives_zeros(engine, empty):
    q, cache, slots = np.ones((2, 8, 64), np.float16), np.ones((1, 16, 2, 64), np.float16), np.zeros((2, 3), np.int32)
    q, slots = (q[:0], slots[:0]) if empty == "tokens" else (q, slots[:, :0] if empty == "slots" else slots)
    cache = cache[:0] if empty == "cache" else cache
    out, lse = xqajit.sparse_attention(q, cache, cache, slots, return_lse=True, engine=engine)
    assert out.shape == q.shape and not out.any() and (lse == -np.inf).all()


def test_the_number_of_slots_causes_no_compile_and_lists_may_be_shared(engine):
    kernel, case = engine.kernel(GQA), build(GQA, "", [70, 70])
    for width in 1, 70:
        arguments = case.arguments | {"slots": np.broadcast_to(case.arguments["slots"][0, :width], (2, width))}
        assert case.error(kernel(**arguments), arguments) <= case.tolerance


@pytest.mark.slow
def test_batch_invariance(emulated):
    spec = xqajit.SparseSpec(64, 8, 2, dtype="float16", batch_invariant=True)
    case = build(spec, "", [1100, 1100, 30])
    alone = case.arguments | {name: case.arguments[name][1:2].copy() for name in ("q", "slots", "out")}
    together = check(case, emulated(sm_count=3), xqajit.sparse_attention)[0]
    assert xqajit.sparse_attention(**alone, engine=emulated(sm_count=8))[0].tobytes() == together[1].tobytes()


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"slots": np.zeros((2, 4), np.int32)}, r"slots has shape \[2, 4\]; it must be \[1, K\]"),
        ({"slots": np.zeros((1, 2, 4), np.int32)}, r"it must be \[1, 1, K\]"),
        ({"slots": np.zeros((1, 4), np.int64)}, "slots has type int64"),
        ({"slot_counts": np.zeros(2, np.int32)}, "slot_counts has shape"),
        ({"q": np.zeros((1, 1, 16, 576), np.float16)}, r"it must be \[tokens, heads, size\]"),
        ({"q": np.zeros((1, 16, 320), np.float16), "v_size": 256}, "head_size=320 must be 576 or 512"),
        ({"kv_dtype": None}, "need kv_dtype='fp8_ds_mla'"),
        ({"kv_dtype": "nvfp4"}, "kv_dtype='nvfp4' is not supported"),
        ({"kv_cache": np.zeros((1, 64, 584), np.uint8)}, "it must be .*656"),
        ({"kv_cache": np.zeros((1, 64, 656), np.float16)}, "of type uint8"),
        ({"kv_cache": as_strided(np.zeros(656, np.uint8), (2, 64, 656), (2**31, 0, 1))}, "2147483648 bytes apart"),
        ({"kv_scale": 2.0}, "kv_scale=2.0 was given for fp8_ds_mla"),
        ({"kv_cache": np.broadcast_to(np.zeros(656, np.uint8), (2**25 + 1, 64, 656))}, "int32 can name"),
    ],
)
def test_a_wrong_argument_is_named(emulated, wrong, cause):
    with pytest.raises(xqajit.Error, match=cause):
        xqajit.sparse_mla(**build(MLA, "", [4]).arguments | wrong, engine=emulated())
