"""What servers pass: packed keys, values of their own size, look-ahead, and their own buffers."""

import ml_dtypes
import numpy as np
import pytest

import xqajit
from tests.attention.running import check, decode, sample, skip_without, small
from tests.marks import quick_only, slow
from xqajit.jit.op import op_of
from xqajit.ops.cases import relative_error
from xqajit.ops.decode.reference import Reference

PACKED = {"page_size": None, "packed_keys": True}
FAMILIES = ["mma", "wgmma"]


@pytest.mark.parametrize("family", quick_only(["mma"], FAMILIES))
def test_packed_keys_without_lengths_and_with_fewer_keys_than_queries(engine, family):
    skip_without(family, engine)
    case = sample(small(**PACKED, family=family), [1, 0, 150], [2, 1, 2])
    given, lens = case.arguments, case.arguments["seq_lens"]
    for side in ("k_cache", "v_cache"):
        given[side] = np.concatenate(
            [given[side][start:][:n] for start, n in zip(given["kv_offsets"], lens, strict=False)]
        )
    given |= {"kv_offsets": np.cumsum([0, *lens], dtype=np.int32), "seq_lens": None}
    out, lse = decode(case, engine)
    assert relative_error(out, Reference(**given).results()[0]) < case.tolerance
    assert not out[0].any() and out[1].all() and (lse[0] == -np.inf).all()


@pytest.mark.parametrize("width", [1, slow(2)])
@pytest.mark.parametrize(
    ("name", "index", "value"), [("kv_offsets", -1, 10**6), ("kv_offsets", -1, 0), ("seq_lens", -1, 24)]
)
def test_bad_packed_keys_invalidate_their_own_sequence(emulated, width, name, index, value):
    case, engine = sample(small(**PACKED, beam_width=width), [40, 20]), emulated()
    want = check(case, engine)[0].astype(np.float64)
    case.arguments[name][index] = value
    out, _ = decode(case, engine)
    assert relative_error(out[:width], want[:width]) < case.tolerance and np.isnan(out[-1]).all()


def test_packed_keys_never_give_a_slot_two_writers(emulated):
    case = sample(small(**PACKED, fused_append=True), [4, 4, 4])
    _, lse = decode(case, emulated(), kv_offsets=np.int32([0, 4, 2, 4]), seq_lens=None)
    assert np.isfinite(lse[0]).all() and np.isnan(lse[1:]).all()


def test_fewer_keys_than_queries_on_request(engine):
    case = sample(small(), [1, 30], 2, fewer_keys=True, window=5, lookahead=0)
    assert not check(case, engine)[0][0, 0].any()
    assert np.isnan(decode(case, engine, fewer_keys=False)[0][0]).all()


@pytest.mark.parametrize("options", [{}, {"window": 20}, {"chunk": 48}], ids=str)
@pytest.mark.parametrize("lookahead", [slow(3), 70, slow(2**62)])
def test_lookahead(engine, lookahead, options):
    slopes = np.linspace(0, 0.2, 16, dtype=np.float32).reshape(2, 8)
    check(
        sample(small(), [150, 30], [100, 40], lookahead=lookahead, alibi_slopes=slopes, fewer_keys=True, **options),
        engine,
    )


def test_a_contiguous_cache_without_lengths(engine):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 9, 2, 64)).astype(np.float16)
    q = q[:, :4].reshape(2, 8, 64)
    got, want = (xqajit.decode_attention(q, k, v, lens, engine=engine) for lens in (None, np.int32([9, 9])))
    assert got.tobytes() == want.tobytes()


def test_a_scale_for_each_sequence(engine):
    scales = np.float32([[0.5, 2], [1, 0.25], [3, 1.5]])
    check(
        sample(
            small(kv_dtype="fp8"),
            [9, 40, 20],
            k_scale=scales.T.copy().T,
            v_scale=np.broadcast_to(scales[:, :1], (3, 2)),
        ),
        engine,
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_sinks_and_a_buffer_for_the_log_sum_exp(engine, dtype):
    case = sample(small(), [9, 0, 40], sinks=np.linspace(-2, 4, 8).astype(dtype))
    buffer = np.full((8, 3), np.nan, np.float32)
    out = decode(case, engine, lse=buffer.T, return_lse=False)
    assert case.error((out, buffer.T), case.arguments) <= case.tolerance


@pytest.mark.parametrize("sizes", [(64, 24), (24, 64)], ids=str)
def test_append_kv_with_values_of_their_own_size(engine, sizes):
    spec = xqajit.AppendSpec(sizes[0], "float16", "fp8", "neox", v_size=sizes[1])
    for case in op_of(spec).cases(spec):
        check(case, engine, xqajit.append_kv)


@pytest.mark.parametrize(
    "change",
    [{"softcap": 0.0}, {"window": -1}, {"window": (-1, -1)}, {"chunk": 0}, {"lookahead": -1}, {"skip_softmax": 0}],
    ids=str,
)
def test_another_librarys_way_to_turn_a_feature_off(emulated, change):
    with pytest.raises(xqajit.InputError, match=f"{next(iter(change))}.*pass None"):
        decode(sample(small(), [5]), emulated(), **change)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seq_lens": None}, "seq_lens"),
        ({"lookahead": 2, "causal": False}, "lookahead"),
        ({"kv_offsets": np.int32([0, 5])}, "k_cache"),
        ({"lse": np.zeros((1, 8), np.float16)}, "lse"),
        ({"alibi_slopes": np.zeros((2, 8), np.float32)}, "alibi_slopes"),
    ],
)
def test_a_wrong_argument_is_named(emulated, change, named):
    with pytest.raises(xqajit.InputError, match=named):
        decode(sample(small(), [5]), emulated(), **change)
