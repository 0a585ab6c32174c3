"""Where each sequence's keys are: in rows of a cache, in pages, or packed."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import xqajit
from xqajit.errors import InputError
from xqajit.integrations.flash_attn.arguments import (
    Tokens,
    dense_rows,
    integers,
    require_device,
    require_tensors,
    typed,
)
from xqajit.ops import checks
from xqajit.ops.pages import is_page_size

_LARGEST_PIECE = 128  # few sizes, so few kernels


@dataclass(frozen=True)
class Keys:
    k: Tensor
    v: Tensor
    lengths: Tensor | None = None
    table: Tensor | None = None
    offsets: Tensor | None = None
    longest: int | None = None
    rows_as_pages: bool = False

    @property
    def is_native(self) -> bool:
        """Tells whether our kernels take its pages as they are."""
        if self.table is None:
            return True
        return not self.rows_as_pages and is_page_size(self.k.shape[1])

    @property
    def capacity(self) -> int:
        return self.k.shape[1] * (1 if self.table is None else self.table.shape[1])


def select(
    k: Tensor, v: Tensor, table: Tensor | None, rows: Tensor | None, held: int | Tensor | None, batch: int
) -> Keys:
    """Returns the sequences of `flash_attn_with_kvcache`.

    `rows` picks rows of the table, or without one of the cache.
    """
    rows = integers("cache_batch_idx", rows, batch)
    if isinstance(held, Tensor):
        lengths = integers("cache_seqlens", held, batch)
    elif held is None and table is None and rows is None:
        lengths = None
    else:
        capacity = Keys(k, v, table=table).capacity
        length = capacity if held is None else checks.integer("cache_seqlens", held, 0, capacity)
        lengths = torch.full((batch,), length, dtype=torch.int32, device=k.device)
    if table is None and rows is None:
        if len(k) < batch:
            raise InputError(f"k_cache has {len(k)} rows for a batch of {batch}, and no block_table")
        return Keys(k[:batch], v[:batch], lengths)
    if rows is None:
        if table is not None and len(table) != batch:
            raise InputError(f"block_table has {len(table)} rows for a batch of {batch}")
        return Keys(k, v, lengths, table)
    if table is None:
        return Keys(k, v, lengths, rows[:, None], rows_as_pages=True)
    if batch and not len(table):
        raise InputError("block_table has no rows for cache_batch_idx to pick")
    inside = rows.clamp(0, len(table) - 1)
    return Keys(k, v, lengths, torch.where((inside == rows)[:, None], table[inside], -1))


def with_table(keys: Keys) -> Keys:
    """Returns the same sequences with a table and lengths. A row of a cache becomes a page."""
    if keys.table is not None:
        return keys
    count, size = keys.k.shape[:2]
    like: dict[str, Any] = {"dtype": torch.int32, "device": keys.k.device}
    if keys.offsets is None:
        lengths = torch.full((count,), size, **like) if keys.lengths is None else keys.lengths
        return Keys(keys.k, keys.v, lengths, torch.arange(count, **like)[:, None], rows_as_pages=True)
    # A packed token is a page. Those of the next sequence are marked bad, in case a length reaches them.
    table = keys.offsets[:-1, None] + torch.arange(max(1, min(keys.longest or count, count)), **like)
    lengths = keys.offsets.diff() if keys.lengths is None else keys.lengths
    return Keys(keys.k[:, None], keys.v[:, None], lengths, torch.where(table < keys.offsets[1:, None], table, -1))


def before_copying(keys: Keys) -> Keys:
    """Returns only the table's pages where they are a small part of the cache, so that a copy is as small."""
    pages = len(keys.k)
    if keys.table is None or 2 * keys.table.numel() >= pages or len(keys.v) != pages:
        return keys
    require_device(keys.k, v=keys.v, block_table=keys.table)
    inside = keys.table.clamp(0, pages - 1)
    numbers = torch.arange(inside.numel(), dtype=torch.int32, device=inside.device).view(inside.shape)
    k, v = (x[inside.flatten()] for x in (keys.k, keys.v))
    return replace(keys, k=k, v=v, table=torch.where(inside == keys.table, numbers, -1))


def in_native_pages(keys: Keys) -> Keys:
    return keys if keys.is_native else in_pieces(keys, piece_size(keys.k.shape[1]))


def piece_size(page_size: int) -> int:
    return math.gcd(page_size, _LARGEST_PIECE)


def in_pieces(keys: Keys, piece: int) -> Keys:
    """Returns the same memory, with each page cut into pages of `piece` tokens."""
    assert keys.table is not None
    pages, size = keys.k.shape[:2]
    if keys.v.shape[:2] != (pages, size) or not pages * size:
        raise InputError(f"k has shape {list(keys.k.shape)} and v {list(keys.v.shape)}; they must hold the same tokens")
    (k, steps), (v, v_steps) = _cut(keys.k, piece), _cut(keys.v, piece)
    if steps != v_steps:
        raise InputError(
            f"k has strides {keys.k.stride()} and v {keys.v.stride()}; with cache_batch_idx, cache_leftpad or pages of "
            f"{size}, their first two must be in the same ratio"
        )
    table = keys.table.unsqueeze(-1)
    pieces = table * steps[0] + torch.arange(size // piece, dtype=torch.int32, device=table.device) * steps[1]
    return Keys(k, v, keys.lengths, torch.where((table >= 0) & (table < pages), pieces, -1).flatten(1))


def _cut(cache: Tensor, piece: int) -> tuple[Tensor, tuple[int, int]]:
    """Returns a view with an entry wherever a piece starts, and how many entries lie between pages and
    between pieces.
    """
    counts, strides = (len(cache), cache.shape[1] // piece), (cache.stride(0), piece * cache.stride(1))
    page_stride, piece_stride = (stride if count > 1 else 0 for count, stride in zip(counts, strides, strict=True))
    unit = math.gcd(page_stride, piece_stride) or 1
    steps = page_stride // unit, piece_stride // unit
    entries = (counts[0] - 1) * steps[0] + (counts[1] - 1) * steps[1] + 1
    return cache.as_strided((entries, piece, *cache.shape[2:]), (unit, *cache.stride()[1:])), steps


def new_keys(k: Tensor, v: Tensor, offsets: Tensor | None, keys: Keys, batch: int) -> Tokens:
    require_tensors(4 if offsets is None else 3, k=k, v=v)
    leading = (batch, k.shape[1]) if offsets is None else (len(k),)
    for name, new, cache in (("k", k, keys.k), ("v", v, keys.v)):
        if new.shape != (shape := (*leading, *cache.shape[2:])) or typed(new).dtype != typed(cache).dtype:
            raise InputError(f"{name} is {new.dtype} {list(new.shape)}; it must be {cache.dtype} {list(shape)}")
    if batch and not keys.capacity:
        raise InputError("k was given, but k_cache and block_table leave a sequence room for no token")
    return Tokens(dense_rows(typed(k)), integers("cu_seqlens_k_new", offsets, batch + 1))


def append(keys: Keys, new: Tokens, values: Tensor, engine: "xqajit.Engine") -> None:
    """Stores the new tokens behind each sequence. One that does not fit is skipped, and its sequence becomes NaN."""
    assert keys.lengths is not None
    (owners, indices), size = new.places(), keys.k.shape[1]
    held = keys.lengths[owners]
    positions, width = held + indices, 1 if keys.table is None else keys.table.shape[1]
    pages = owners if keys.table is None else keys.table[owners, (positions // size).clamp(0, width - 1)].long()
    fits = (indices >= 0) & (held >= 0) & (positions < size * width)
    if (new.x.shape[-1] | values.shape[-1]) % 8:
        places = pages.flatten(), (positions % size).flatten()
        for cache, tokens in (keys.k, new.x), (keys.v, values):
            _store_by_torch(typed(cache), typed(tokens).flatten(0, -3), *places, fits.flatten())
        return
    slots = torch.where(fits, pages * size + positions % size, -1).flatten()
    # fp8 tokens are already scaled, and bfloat16 holds them exactly.
    k, v = (dense_rows(x.bfloat16() if x.dtype.itemsize == 1 else x).flatten(0, -3) for x in (new.x, typed(values)))
    xqajit.append_kv(k, v, keys.k, keys.v, slots, engine=engine)


def _store_by_torch(cache: Tensor, tokens: Tensor, pages: Tensor, rows: Tensor, fits: Tensor) -> None:
    """Stores heads that are no multiple of 8, which our kernels do not take.

    torch cannot skip a token. So one that does not fit repeats the store of one that does, or rewrites what is there.
    """
    if cache.numel() and len(tokens):
        fits = fits & (pages >= 0) & (pages < len(cache))
        source = torch.where(fits, torch.arange(len(fits), device=fits.device), fits.byte().argmax())
        at = pages[source].clamp(0, len(cache) - 1), rows[source]
        cache[at] = torch.where(fits[source, None, None], tokens[source], cache[at])


def extended(keys: Keys, new: Tokens) -> Keys:
    """Returns the sequences as they are once `append` has stored the new tokens."""
    assert keys.lengths is not None
    lengths = keys.lengths + (new.x.shape[1] if new.offsets is None else new.packed_counts)
    lengths = torch.where(keys.lengths < 0, -lengths.abs(), lengths)  # a bad length stays bad, and 0 is padding
    return replace(keys, lengths=lengths if new.offsets is None else torch.where(new.packed_counts < 0, -1, lengths))
