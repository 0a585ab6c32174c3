"""Packs draft masks into words."""

from typing import Any

import numpy as np

from xqajit.errors import InputError
from xqajit.ops.attention.shape import MOST_DRAFT_TOKENS
from xqajit.ops.runs import ceil_div
from xqajit.runtime.libraries import LIBRARY_OF, CuPy, Torch


def pack_mask(booleans: Any) -> Any:
    """Packs `[..., S]` booleans into `[..., ceil(S/32)]` words, lowest bit first: uint32, or int32 for torch.

    For `draft_mask`, entry `[..., i, j]` says that draft token i sees draft token j.
    """
    library = LIBRARY_OF[type(booleans)]
    is_torch = isinstance(library, Torch)
    sees: Any = booleans if is_torch or isinstance(library, CuPy) else np.asarray(booleans)
    if not str(sees.dtype).endswith("bool") or not sees.ndim:
        raise InputError(f"pack_mask takes an array of booleans, not {sees.dtype} of shape {list(sees.shape)}")
    count = sees.shape[-1]
    if count > MOST_DRAFT_TOKENS:
        raise InputError(f"pack_mask takes at most {MOST_DRAFT_TOKENS} draft tokens, and the last axis has {count}")
    shape = (*sees.shape[:-1], ceil_div(count, 32))
    words: Any = sees.new_zeros(shape).long() if is_torch else np.zeros_like(sees, np.uint32, shape=shape)
    for bit in range(min(count, 32)):
        column = sees[..., bit::32]
        words[..., : column.shape[-1]] |= (column.long() if is_torch else column.astype(np.uint32)) << bit
    return words.int() if is_torch else words
