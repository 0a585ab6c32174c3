"""An op's edge cases: what `xqajit sweep` and the tests run, on the emulator or a GPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

# The relative L2 error that any row of a result may have against float64. In fp8, rounding alone may take 6% and 11%.
TOLERANCE = {
    "float32": 1e-5,
    "float16": 2e-3,
    "bfloat16": 1e-2,
    "float8_e4m3": 6.5e-2,
    "float8_e5m2": 1.2e-1,
    "int8": 2e-2,
    # Of a stored token:
    "fp8_ds_mla": 6.5e-2,
    "nvfp4": 0.2,
}
_SMALLEST_ROW = 1e-2  # of the rows' root mean square


@dataclass(frozen=True)
class Case:
    name: str
    arguments: dict[str, Any]  # of the op's function, by name, with NumPy arrays
    # Takes the result and the arguments as the call left them, both as NumPy arrays, and gives the error.
    error: Callable[[Any, dict[str, Any]], float]
    tolerance: float
    bytes_moved: int  # the least that a kernel must read and write
    sm_count: int = 4  # that `sweep` gives the emulator


def relative_error(got: np.ndarray, want: np.ndarray, smallest_row: float = _SMALLEST_ROW) -> float:
    """Returns the relative L2 error of the worst row, since one norm would hide a long sequence's small results.

    A row is the last axis. The error is infinite unless the shapes, the NaNs and the infinities agree.
    """
    got, want, slack = np.atleast_1d(got.astype(np.float64)), np.atleast_1d(want), _finest_step(got.dtype) / 2
    finite = np.isfinite(want)
    if got.shape != want.shape or not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return math.inf
    got, want = np.where(finite, got, 0), np.where(finite, want.astype(np.float64), 0)
    distances = np.linalg.norm(np.maximum(np.abs(got - want) - slack, 0), axis=-1)
    if not distances.any():
        return 0.0
    if not want.any() or not np.isfinite(distances).all():
        return math.inf
    # Where terms cancel, a row is far smaller than their rounding errors assume.
    sizes = np.linalg.norm(want, axis=-1)
    return float(np.max(distances / np.maximum(sizes, smallest_row * np.sqrt(np.mean(sizes**2)))))


def _finest_step(dtype: np.dtype) -> float:
    """Returns the type's smallest step. Half of it is lost in storing a value, however small that is."""
    return 1.0 if dtype.kind in "biu" else float(ml_dtypes.finfo(dtype).smallest_subnormal)


def poison(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Returns an array whose values show in any result that they reach."""
    return np.full(shape, 127 if dtype == np.int8 else np.nan, dtype)


def saturated(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Clamps the values to the type's range, without rounding them."""
    limits = np.iinfo(dtype) if dtype == np.int8 else ml_dtypes.finfo(dtype)
    return values.clip(float(limits.min), float(limits.max))
