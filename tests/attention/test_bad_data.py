"""Bad device data invalidates its own sequence, all of it, and nothing else."""

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, decode, profiled, sample, small
from xqajit.ops.cases import relative_error


def invalidate(case, engine, name, index, value, invalid_rows):
    want = check(case, engine)[0].astype(np.float64)
    want[invalid_rows] = np.nan
    case.arguments[name][index] = value
    out, lse = decode(case, engine, out=np.ones_like(case.arguments["out"]))
    assert relative_error(out, want) < case.tolerance
    assert np.isnan(lse[invalid_rows]).all()


@pytest.mark.parametrize("family", ["mma", "wgmma"])
@pytest.mark.parametrize(
    ("name", "index", "value"),
    [("page_table", (1, 30), -7), ("page_table", (1, 0), 2**31 - 1), ("seq_lens", 1, 2**31 - 1), ("seq_lens", 1, -5)],
)
def test_pages_and_lengths(emulated, family, name, index, value):
    invalidate(sample(small(family=family), [20, 500, 9]), emulated(sm_count=4), name, index, value, 1)


@pytest.mark.parametrize(("name", "index", "value"), [("page_table", (0, 5), -1), ("seq_lens", 0, 69)])
def test_all_row_tiles_of_a_prefill_are_invalid(engine, name, index, value):
    invalidate(sample(small(), [90, 9], [70, 2]), engine, name, index, value, slice(0, 70))


@pytest.mark.parametrize("count", [3, 70])
def test_a_count_above_max_q_len(engine, count):
    case = sample(small(), [90, 9], [count, 2])
    want = check(case, engine)[0].astype(np.float64)
    want[:count] = np.nan
    assert relative_error(decode(case, engine, max_q_len=count - 1)[0], want) < case.tolerance


@pytest.mark.parametrize("most", [2, 70])
@pytest.mark.parametrize(
    ("offsets", "valid"),
    [
        ([0, 2, 4, 0, 0], 2),
        ([0, 2, 4, 1, 6], 2),
        ([0, 2, 0, 2, 4], 1),
        ([0, 2, 4, 6, 2**31 - 1], 3),
        ([0, 2, -(2**31), 2**31 - 1, 8], 1),
        ([-3, 2, 4, 6, 8], 0),
        ([99, 2, 4, 6, 8], 0),
    ],
)
def test_offsets_count_up_to_the_first_bad_one(emulated, most, offsets, valid):
    """The emulator faults on a row with two writers, and on any access outside the arrays."""
    case, engine = sample(small(), [90, 9, 20, 7], [2] * 4), emulated()
    want = check(case, engine)[0].astype(np.float64)
    q = np.concatenate([case.arguments["q"], np.ones((most, 8, 64), np.float16)])
    out, lse = decode(case, engine, q=q, q_offsets=np.int32(offsets), max_q_len=most, out=np.ones_like(q))
    assert relative_error(out[: 2 * valid], want[: 2 * valid]) < case.tolerance
    assert np.isnan(out[2 * valid :]).all() and np.isnan(lse[2 * valid :]).all()


def test_a_graph_padded_with_offsets_and_lengths_of_0_gives_zeros(engine):
    case = sample(small(), [90, 9, 0, 0], [2, 2, 0, 0])
    out, _ = decode(case, engine, q_offsets=np.int32([0, 2, 4, 0, 0]), out=None)
    assert out.tobytes() == check(case, engine)[0].tobytes()


def test_a_bad_offset_late_in_a_large_batch(emulated):
    lens = np.zeros(700, int)
    lens[[3, 500, 650]] = 5
    case = sample(small(), lens.tolist(), (lens // 5).tolist())
    want = check(case, emulated())[0].astype(np.float64)
    want[2:], case.arguments["q_offsets"][[600, 690]] = np.nan, 0
    assert relative_error(decode(case, emulated())[0], want) < case.tolerance


@pytest.mark.parametrize(
    ("width", "name", "index", "value", "rows"),
    [
        (3, "beam_indices", (0, 1, 190), 3, 1),
        (3, "beam_indices", (1, 2, 19), -1, 5),
        (3, "seq_lens", 2, -1, 2),
        (3, "seq_lens", 1, 199, 1),
        (3, "prompt_lens", 1, 21, slice(3, 6)),
        (1, "beam_indices", (0, 0, 190), 1, 0),
    ],
)
def test_beams(engine, width, name, index, value, rows):
    lone = {"beam_indices": np.zeros((2, 1, 200), np.int32)} if width == 1 else {}
    invalidate(sample(small(beam_width=width), [200, 20], **lone), engine, name, index, value, rows)


def test_beam_indices_in_the_prompt_are_not_used(engine):
    case = sample(small(beam_width=3), [200])
    case.arguments["beam_indices"][:, :, : case.arguments["prompt_lens"][0]] = -9
    check(case, engine)


def test_nothing_is_appended_through_a_bad_page_or_length(engine):
    case = sample(small(rope_style="neox"), [33, 40])
    case.arguments["page_table"][0, 2], case.arguments["seq_lens"][1] = 10**6, -1
    before = case.arguments["k_cache"].tobytes()
    assert np.isnan(decode(case, engine)[0]).all()
    assert case.arguments["k_cache"].tobytes() == before


BAD_SCALES = [0, -0.0, -1, 1e-40, np.inf, np.nan]


@pytest.mark.parametrize("kv_dtype", ["fp8", "nvfp4", pytest.param("int8", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["k_scale", "v_scale"])
def test_a_scale_that_the_host_refuses_invalidates_its_own_sequence(engine, kv_dtype, name):
    scales = np.full((len(BAD_SCALES) + 1, 2), 1 / 32, np.float32)
    case = sample(small(kv_dtype=kv_dtype), [20] * len(scales), **{name: scales})
    want = check(case, engine)[0]
    scales[1:] = np.float32(BAD_SCALES)[:, None]
    out, _ = decode(case, engine, out=None)
    assert np.array_equal(out[0], want[0]) and np.isnan(out[1:]).all()
    for value in BAD_SCALES:
        with pytest.raises(xqajit.InputError, match=name):
            decode(case, engine, **{name: value})


@pytest.mark.parametrize("width", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_variant_that_swallows_nan_hides_no_bad_scale(engine, width):
    rectified = xqajit.Variant(score=lambda score, b, h, q, k: np.where(score > 0, score, 0.0))
    case = sample(small(kv_dtype="fp8", beam_width=width), [20, 300], k_scale=np.float32([1 / 32, 0]))
    out = decode(case, engine, variant=rectified)[0]
    assert np.isfinite(out[:, :4]).all() and np.isnan(out[:, 4:]).all()


@pytest.mark.parametrize("value", [0, -1, np.inf])
def test_a_bad_scale_of_the_result_gives_nan(engine, value):
    case = sample(small(out_dtype="fp8"), [20], out_scale=np.float32([value]))
    assert np.isnan(decode(case, engine)[0].astype(np.float32)).all()


@pytest.mark.parametrize("family", [pytest.param("mma", marks=pytest.mark.slow), "wgmma"])
def test_a_bad_page_invalidates_all_of_a_windowed_prefill_between_two_good_ones(emulated, family):
    """A block scans a table once for all the row tiles that it takes."""
    case = sample(small(family=family), [100, 130, 100], [100, 130, 100], window=8)
    invalidate(case, emulated(), "page_table", (1, 4), -1, slice(100, 230))


def test_a_windowed_prefill_reads_as_much_for_each_token_at_any_length(emulated):
    spec = xqajit.DecodeSpec(16, 8, 1, page_size=1)
    short, long = (
        profiled(sample(spec, [count], count, window=32), emulated("sm_80")).global_bytes_read / count
        for count in (128, 768)
    )
    assert long < 1.1 * short
