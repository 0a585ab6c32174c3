"""The measure of error, and what the attention ops' cases reach."""

import math
from dataclasses import replace

import numpy as np
import pytest

import xqajit
from xqajit import dtypes
from xqajit.jit.op import op_of
from xqajit.ops.cases import TOLERANCE, relative_error

ROWS = np.random.default_rng(0).standard_normal((500, 16))


def test_a_small_row_does_not_hide_behind_large_ones():
    want = ROWS.copy()
    want[7] /= 50
    got = want.astype(np.float32)
    got[7] *= 1.2
    assert relative_error(got, want) == pytest.approx(0.2, rel=1e-3)


@pytest.mark.parametrize("dtype", [dtype for dtype in TOLERANCE if dtype in dtypes.NUMPY])
def test_rounding_passes_in_rows_of_any_size_and_an_error_does_not(dtype):
    want = ROWS * np.geomspace(1e-6, 20, len(ROWS))[:, None]

    def stored(x):
        return (x.round() if dtype == "int8" else x).astype(dtypes.NUMPY[dtype])

    assert relative_error(stored(want), want) < TOLERANCE[dtype] < relative_error(stored(0.8 * want), want)


def test_a_row_whose_terms_cancel_is_measured_against_the_others():
    want = np.array([[3.0, 4.0], [1e-9, 0.0]])
    assert relative_error(want + 1e-8, want) < TOLERANCE["float32"] < relative_error(want + 1e-6, want)


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([np.nan, -np.inf, 1], [np.nan, -np.inf, 1], 0),
        ([np.nan, 1], [1, 1], math.inf),
        ([1, 1], [np.nan, 1], math.inf),
        ([1, 0], [0, 0], math.inf),
        ([[1, 1]], [1, 1], math.inf),
        ([], [], 0),
    ],
)
def test_shapes_and_special_values_must_agree(got, want, error):
    assert relative_error(np.array(got, np.float32), np.array(want, float)) == error


@pytest.mark.parametrize(
    "spec",
    [
        xqajit.DecodeSpec(64, 8, 2, dtype="float16"),
        xqajit.MlaSpec(16),
        xqajit.SdpaSpec(64, 4, 2),
        pytest.param(xqajit.DecodeSpec(128, 32, 8), marks=pytest.mark.slow),
        pytest.param(xqajit.DecodeSpec(64, 8, 2, batch_invariant=True), marks=pytest.mark.slow),
        pytest.param(xqajit.DecodeSpec(128, 8, 2, max_q_len=64), marks=pytest.mark.slow),
        pytest.param(xqajit.DecodeSpec(64, 8, 2, max_q_len=4096), marks=pytest.mark.slow),
        pytest.param(xqajit.MlaSpec(128), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_case_is_split_and_merged(emulated, spec):
    (case,) = (case for case in op_of(spec).cases(spec) if case.name == "split and merged")
    engine = emulated(sm_count=case.sm_count)
    with engine.emulator.profile() as profile:
        out, lse = engine.kernel(spec)(**case.arguments)
    assert case.error((out, lse), case.arguments) <= case.tolerance
    assert profile.global_bytes_written > 2 * out.nbytes + lse.nbytes  # partial results


@pytest.mark.parametrize(
    "spec", [xqajit.DecodeSpec(64, 8, 2), xqajit.MlaSpec(16), xqajit.SdpaSpec(64, 4, 2)], ids=lambda spec: spec.op
)
def test_a_kernel_for_any_number_of_queries_has_small_cases(spec):
    for case in op_of(spec).cases(replace(spec, max_q_len=2**24)):
        assert 128 < case.arguments["q"][..., 0].size < 2000


def test_cases_with_many_heads_still_have_a_tree_and_the_longest_tier():
    drafts, plain = xqajit.MlaSpec(128, max_q_len=8, draft_mask=True), xqajit.MlaSpec(128, max_q_len=64)
    assert [next(op_of(spec).cases(spec)).arguments["q"].shape[1] for spec in (drafts, plain)] == [8, 17]
