"""Cache writes in float64."""

import numpy as np

from xqajit.ops.cases import saturated


def appended(cache: np.ndarray, tokens: np.ndarray, slots: np.ndarray, scale: float | np.ndarray = 1.0) -> np.ndarray:
    """Returns what `cache [pages, page_size, ...]` holds afterwards, saturated but not rounded."""
    rows = cache.astype(np.float64).reshape(-1, *cache.shape[2:])
    stored = tokens.astype(np.float64) / np.reshape(scale, (-1, 1))
    inside = (slots >= 0) & (slots < len(rows))
    rows[slots[inside]] = saturated(stored[inside], cache.dtype)
    return rows.reshape(cache.shape)
