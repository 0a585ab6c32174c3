"""Cache writes in float64."""

import ml_dtypes
import numpy as np


def appended(cache: np.ndarray, tokens: np.ndarray, slots: np.ndarray, scale: float | np.ndarray = 1.0) -> np.ndarray:
    """What `cache [pages, page_size, ...]` holds afterwards, saturated but not rounded."""
    rows = cache.astype(np.float64).reshape(-1, *cache.shape[2:])
    limits = np.iinfo(np.int8) if cache.dtype == np.int8 else ml_dtypes.finfo(cache.dtype)
    stored = tokens.astype(np.float64) / np.reshape(scale, (-1, 1))
    inside = (slots >= 0) & (slots < len(rows))
    rows[slots[inside]] = np.clip(stored[inside], float(limits.min), float(limits.max))
    return rows.reshape(cache.shape)
