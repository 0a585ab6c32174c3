"""An op's edge cases: what `xqajit sweep` and the tests run, on the emulator or a GPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

# The relative L2 error that a result of each type may have against float64.
TOLERANCE = {
    "float32": 1e-5,
    "float16": 2e-3,
    "bfloat16": 1e-2,
    "float8_e4m3": 5e-2,
    "float8_e5m2": 1e-1,
    "int8": 2e-2,
}


@dataclass(frozen=True)
class Case:
    name: str
    arguments: dict[str, Any]  # of the op's function, by name, with NumPy arrays
    # Takes the result and the arguments as the call left them, both as NumPy arrays, and gives the error.
    error: Callable[[Any, dict[str, Any]], float]
    tolerance: float
    bytes_moved: int  # the least that a kernel must read and write


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """The relative L2 error. It is infinite unless the shapes agree and both have the same NaNs and infinities."""
    got, finite = got.astype(np.float64), np.isfinite(want)
    if got.shape != want.shape or not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return math.inf
    distance, size = float(np.linalg.norm(got[finite] - want[finite])), float(np.linalg.norm(want[finite]))
    if not distance:
        return 0.0
    return distance / size if size and math.isfinite(distance) else math.inf


def poison(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Memory that spoils any result which it reaches."""
    return np.full(shape, 127 if dtype == np.int8 else np.nan, dtype)


def saturated(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Held to the type's range, but not rounded."""
    limits = np.iinfo(dtype) if dtype == np.int8 else ml_dtypes.finfo(dtype)
    return values.clip(float(limits.min), float(limits.max))
