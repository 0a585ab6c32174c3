"""Seeded arrays for the edge cases of ops that stream through memory."""

import numpy as np

from xqajit import dtypes
from xqajit.ops.cases import poison


def padded(values: np.ndarray, *, aligned: bool = True) -> np.ndarray:
    """Returns the same values with poison around each row. Unless `aligned`, the rows start at odd elements."""
    size, margin = values.shape[-1], 16 if aligned else 1
    view = poison((*values.shape[:-1], size + 2 * margin), values.dtype)[..., margin : margin + size]
    view[...] = values
    return view


def normal(rng: np.random.Generator, shape: tuple[int, ...], dtype: str, *, aligned: bool = True) -> np.ndarray:
    return padded(rng.standard_normal(shape).astype(dtypes.NUMPY[dtype]), aligned=aligned)
