"""The index cache's two formats."""

import math
from dataclasses import dataclass

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.ops.indexer.spec import PACKED
from xqajit.runtime.view import View, array

SCALE_BYTES = 4


@dataclass(frozen=True)
class IndexCache:
    view: View
    dtype: str  # Specs use the same name.

    @property
    def byte_strides(self) -> list[int]:
        """Gives the strides over pages and their tokens."""
        return self.view.byte_strides[:2]


def packed_alignment(page_size: int) -> int:
    """Gives the alignment of pages that lie end to end. The keys are a multiple of 16 bytes, so the scales decide."""
    return math.gcd(16, SCALE_BYTES * page_size)


def index_cache(value: object, size: int, dtype: str, *, written: bool = False) -> IndexCache:
    """`size` and `dtype` are those of the queries, or of the keys to store."""
    halves = [dtype] if dtype in dtypes.HALVES else dtypes.HALVES
    view = array("k_cache", value, (*halves, "uint8"), ("pages", "page_size", "size"), written=written)
    (_, page_size, width), is_packed = view.shape, view.dtype == "uint8"
    if width != size + SCALE_BYTES * is_packed:
        raise InputError(
            f"k_cache is {view.dtype} {list(view.shape)}; for heads of size {size} it must be "
            f"{' or '.join(halves)} [pages, page_size, {size}], or uint8 [pages, page_size, {size + SCALE_BYTES}]"
        )
    cache = IndexCache(view, PACKED if is_packed else view.dtype)
    if is_packed and view.size and page_size > 1 and view.strides[1] != width:
        raise InputError(
            f"k_cache has a stride of {view.strides[1]} within a page, and a packed page must be contiguous: "
            "it holds all its keys, and then their scales"
        )
    needed, strides = (packed_alignment(page_size), cache.byte_strides[:1]) if is_packed else (16, cache.byte_strides)
    if view.size and math.gcd(view.address_alignment, *strides) < needed:
        raise InputError(f"k_cache's address and strides ({strides} bytes) must be multiples of {needed} bytes")
    return cache
