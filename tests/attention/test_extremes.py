"""Valid input at the ends of the number types' ranges."""

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, decode, sample, small
from tests.marks import slow
from xqajit import dtypes
from xqajit.ops.attention.reference import attend
from xqajit.ops.cases import relative_error
from xqajit.ops.packed import pack_nvfp4, unpack_nvfp4

LARGEST = np.finfo(np.float32).max
SINKS = np.float32([np.inf, LARGEST, 2.4e38, 2.01e38, 1.9e38, 1e30, 0, -np.inf])


def one_key_far_above_a_tail(gap, length):
    """The first key has a value of 0, so the result is the tail's alone. Every 8-bit and 4-bit type holds these."""
    q, k, v = np.zeros((1, 8, 64)), np.zeros((length, 2, 64)), np.full((length, 2, 64), 3.0)
    q[..., 0], k[0, :, 0], v[0] = gap * 8 / 6, 6, 0
    return q, k, v


def paged(x, side, kv_dtype):
    pages = x.reshape(-1, 16, *x.shape[1:])
    if kv_dtype != "nvfp4":
        return {f"{side}_cache": pages.astype(dtypes.NUMPY[kv_dtype])}
    data, scales = pack_nvfp4(pages)
    assert np.array_equal(unpack_nvfp4(data, scales), pages)
    return {f"{side}_cache": data, f"{side}_block_scales": scales, "kv_dtype": kv_dtype}


@pytest.mark.parametrize(
    ("arch", "family", "dtype", "kv_dtype"),
    [
        ("sm_90a", "auto", "float16", "float16"),
        ("sm_90a", "auto", "float16", "nvfp4"),
        slow("sm_90a", "auto", "bfloat16", "float8_e4m3"),
        slow("sm_80", "mma", "bfloat16", "int8"),
        slow("sm_120", "mma", "bfloat16", "nvfp4"),
        slow("sm_90a", "wgmma", "bfloat16", "float8_e5m2"),
        slow("sm_100", "tcgen05", "bfloat16", "float8_e4m3"),
    ],
)
def test_the_weight_lost_by_a_tail_would_not_show_at_a_million_tokens(emulated, arch, family, dtype, kv_dtype):
    """Each key's error is measured against the largest weight, and grows with the count of keys at most."""
    length, values = 512, 2.0**14
    for gap in 15, 18, 21, 24:
        q, k, v = one_key_far_above_a_tail(gap, length)
        scaled = {} if kv_dtype == dtype else {"v_scale": values}  # so that float16 can hold the result
        got = xqajit.decode_attention(
            q.astype(dtypes.NUMPY[dtype]),
            **paged(k, "k", kv_dtype) | paged(v if scaled else v * values, "v", kv_dtype) | scaled,
            seq_lens=np.int32([length]),
            page_table=np.arange(length // 16, dtype=np.int32)[None],
            family=family,
            engine=emulated(arch, 1),
        )
        tail, want = got.astype(np.float64) / (3 * values), attend(q, k, v, 1 / 8)[0] / 3
        assert np.all(abs(tail - want) <= 2**-8 * want + 2**-14 * length / 2**20), gap


def test_small_weights_are_not_rounded_out_of_the_sum(emulated):
    """Each is less than half of the last place of the largest one, beside which they are added up."""
    q, k, v = one_key_far_above_a_tail(16.875, 4096)
    _, lse = xqajit.decode_attention(
        q.astype(np.float16),
        **paged(k, "k", "float16") | paged(v, "v", "float16"),
        seq_lens=np.int32([4096]),
        page_table=np.arange(256, dtype=np.int32)[None],
        return_lse=True,
        engine=emulated(sm_count=1),
    )
    assert np.allclose(lse, attend(q, k, v, 1 / 8)[1], rtol=0, atol=6e-6)


@pytest.mark.parametrize("logit", [2.0**24 * 1.1, 2.0**27, 2.0**28, -(2.0**27), 1e30])
def test_a_peak_too_large_for_its_headroom_to_be_exact(engine, logit):
    q, k = np.full((1, 8, 64), 1 / 64, np.float16), np.ones((1, 16, 2, 64), np.float16)
    v = np.random.default_rng(0).standard_normal(k.shape).astype(np.float16)
    out = xqajit.decode_attention(q, k, v, np.int32([16]), page_table=np.int32([[0]]), scale=logit, engine=engine)
    assert relative_error(out, attend(q, k[0], v[0], logit)[0]) < 1e-3


@pytest.mark.parametrize(
    ("arch", "fields"),
    [
        ("sm_90a", {}),
        ("sm_90a", {"family": "wgmma"}),
        slow("sm_100", {"family": "tcgen05"}),
        slow("sm_90a", {"head_size": 320}),
        slow("sm_90a", {"beam_width": 3}),
    ],
)
def test_a_huge_sink_takes_all_the_weight_of_whole_split_and_empty_rows(emulated, arch, fields):
    out, lse = check(sample(small(**fields), [20, 0, 900], sinks=SINKS), emulated(arch, 8))
    assert not out[:, :6].any() and out[0, 6:].any()
    assert (lse[:, :4] == np.minimum(SINKS[:4], LARGEST)).all()


def test_an_infinite_sink_of_16_bits(engine):
    out, lse = check(sample(small(), [20], sinks=np.full(8, np.inf, np.float16)), engine)
    assert not out.any() and (lse == LARGEST).all()


def test_a_huge_sink_hides_no_bad_data(emulated):
    case = sample(small(), [20, 900], sinks=SINKS)
    case.arguments["page_table"][:, 1] = -1
    assert all(np.isnan(result).all() for result in decode(case, emulated(sm_count=8)))


@pytest.mark.parametrize("dtype", [slow(np.float16), np.float32])
def test_an_infinite_sink_in_sdpa_survives_a_merge(engine, dtype):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 4, 5, 64)).astype(dtype)
    sinks = np.float32([np.inf, 3e38, 0, -np.inf])
    parts = [xqajit.sdpa(q, k[:, :2], v[:, :2], sinks=each, return_lse=True, engine=engine) for each in (sinks, None)]
    out, lse = xqajit.merge_states(*zip(*parts, strict=True), engine=engine)
    assert not out[:, :2].any() and (lse[0, 0] == LARGEST).all() and (lse[0, 1] == sinks[1]).all()
    assert relative_error(out[:, 3], parts[1][0][:, 3]) < 1e-3
