"""Packs draft masks into words."""

import sys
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
    leading, words = sees.shape[:-1], ceil_div(count, 32)
    if is_torch:
        torch = sys.modules["torch"]
        shifts = torch.arange(32, dtype=torch.int32, device=sees.device)
        bits = shifts.new_zeros((*leading, 32 * words))
    else:
        shifts, bits = (
            np.arange(32, dtype=np.uint32, like=sees),
            np.zeros_like(sees, np.uint32, shape=(*leading, 32 * words)),
        )
    bits[..., :count] = sees
    return (bits.reshape(*leading, words, 32) << shifts).sum(-1, dtype=bits.dtype)
