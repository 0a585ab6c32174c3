"""Computes the indexer in float64, for valid lengths, offsets and pages."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xqajit import dtypes
from xqajit.ops.indexer.index_cache import SCALE_BYTES
from xqajit.ops.indexer.spec import PACKED

NO_SLOT, BAD_SLOT = -1, -(2**31)


def quantized(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the e4m3 values and the scales of `keys [..., D]`. The format defines both in float32."""
    real = keys.astype(np.float32)
    scales = np.maximum(np.abs(real).max(axis=-1), np.float32(1e-4)) / np.float32(448)
    return (real / scales[..., None]).astype(dtypes.NUMPY[PACKED]), scales


def packed(keys: np.ndarray) -> np.ndarray:
    """Turns `keys [pages, page_size, D]` into a packed cache. A key of NaN stays one."""
    pages, page_size, size = keys.shape
    values, scales = quantized(keys)
    parts = values.view(np.uint8).reshape(pages, page_size * size), scales.view(np.uint8)
    return np.concatenate(parts, axis=1).reshape(pages, page_size, size + SCALE_BYTES)


def held_keys(cache: np.ndarray) -> np.ndarray:
    """Gives what a cache of either format holds, as `[pages, page_size, D]`."""
    if cache.dtype != np.uint8:
        return cache.astype(np.float64)
    pages, page_size, width = cache.shape
    size = width - SCALE_BYTES
    values, scales = np.split(cache.reshape(pages, page_size * width), [page_size * size], axis=1)
    keys = values.view(dtypes.NUMPY[PACKED]).astype(np.float64).reshape(pages, page_size, size)
    return keys * scales.copy().view(np.float32)[..., None]


def query_positions(
    leading: tuple[int, ...], seq_lens: np.ndarray, q_offsets: np.ndarray | None
) -> Iterator[tuple[tuple[int, ...], int, int]]:
    """For each query that is no padding, gives its index in q's leading axes, its sequence and its visible keys."""
    for sequence, length in enumerate(seq_lens.tolist()):
        rows: list[tuple[int, ...]] = [(sequence, *token) for token in np.ndindex(leading[1:])]
        if q_offsets is not None:
            rows = [(row,) for row in range(q_offsets[sequence], q_offsets[sequence + 1])]
        for visible, row in enumerate(rows if length else [], length - len(rows) + 1):
            yield row, sequence, visible


def scores_reference(
    q: np.ndarray,
    weights: np.ndarray,
    k_cache: np.ndarray,
    seq_lens: np.ndarray,
    page_table: np.ndarray,
    q_offsets: np.ndarray | None = None,
    **_: Any,
) -> np.ndarray:
    """NaN stands where the kernel writes nothing."""
    keys, page_size = held_keys(k_cache), k_cache.shape[1]
    real = (q.view(dtypes.NUMPY[PACKED]) if q.dtype == np.uint8 else q).astype(np.float64)
    scores = np.full((*q.shape[:-2], page_table.shape[1] * page_size), np.nan)
    for row, sequence, visible in query_positions(q.shape[:-2], seq_lens, q_offsets):
        entries, offsets = np.divmod(np.arange(visible), page_size)
        scores[row][:visible] = weights[row] @ np.maximum(real[row] @ keys[page_table[sequence, entries], offsets].T, 0)
    return scores


def slots_reference(
    scores: np.ndarray,
    seq_lens: np.ndarray,
    k: int,
    page_table: np.ndarray,
    page_size: int,
    q_offsets: np.ndarray | None = None,
    **_: Any,
) -> np.ndarray:
    slots = np.full((*scores.shape[:-1], k), NO_SLOT)
    for row, sequence, visible in query_positions(scores.shape[:-1], seq_lens, q_offsets):
        seen = scores[row][:visible].astype(np.float64)
        best = np.argsort(-seen, kind="stable")[:k]
        entries, offsets = np.divmod(np.sort(best[seen[best] != -np.inf]), page_size)
        slots[row][: len(entries)] = page_table[sequence, entries] * page_size + offsets
        if np.isnan(seen).any():
            slots[row] = BAD_SLOT
    return slots
