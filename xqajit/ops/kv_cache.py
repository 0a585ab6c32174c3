"""A KV cache's arrays, checked and put in one order of axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from xqajit import dtypes
from xqajit.errors import InputError, SpecError
from xqajit.ops import checks
from xqajit.ops.cache_formats import FORMATS, NVFP4, RECORD_BYTES, RECORDS, CacheFormat
from xqajit.runtime.params import Block, Strides, member
from xqajit.runtime.view import View, array

_BYTES = ("uint8", "float8_e4m3")
_PLAIN = (*dtypes.HALVES, *dtypes.QUANTIZED)


class BlockScales(Block):
    k_blocks: View = member("CacheByte*")
    k_block_strides: Strides = member("i64", 3)
    v_blocks: View = member("CacheByte*")
    v_block_strides: Strides = member("i64", 3)

    @classmethod
    def of(cls, scales: Sequence[View], strides_of: Callable[[View], Strides]) -> "BlockScales":
        k, v = scales
        return cls(k_blocks=k, k_block_strides=strides_of(k), v_blocks=v, v_block_strides=strides_of(v))


@dataclass(frozen=True)
class KvCache:
    k: View  # all [pages, page_size, heads, ...], whatever the layout
    v: View
    format: CacheFormat
    block_scales: tuple[View, ...]  # of k and v, if the format has them

    @property
    def heads(self) -> int:
        return self.k.shape[2]

    @property
    def key_size(self) -> int:
        return _head_size(self.k, self.format)

    @property
    def value_size(self) -> int:
        return _head_size(self.v, self.format)

    def require_key_size(self, size: int, of: str) -> None:
        if self.key_size != size:
            hint = f"; two values to a byte are kv_dtype={NVFP4!r}" * (
                self.k.dtype == "uint8" and 2 * self.key_size == size
            )
            halved = f" (two to a byte, as {NVFP4} is stored)" * (self.format.dtype == NVFP4)
            raise InputError(f"k_cache has heads of size {self.key_size}{halved}, and {of} of size {size}{hint}")

    def refuse_other_layout(self, q_heads: int, kv_layout: str) -> None:
        """Refuses a cache whose heads would suit q only if its two middle axes were swapped."""
        tokens = self.k.shape[1]
        if self.heads and q_heads % self.heads and tokens and not q_heads % tokens:
            other = "NHD" if kv_layout == "HND" else "HND"
            raise SpecError(
                f"num_kv_heads={self.heads} must divide num_q_heads={q_heads}. If k_cache has {tokens} heads "
                f"and {self.heads} tokens, pass kv_layout={other!r}, or views with those axes swapped"
            )


def swap_axes(view: View, first: int, second: int) -> View:
    order = list(range(view.ndim))
    order[first], order[second] = second, first
    return replace(view, shape=tuple(view.shape[i] for i in order), strides=tuple(view.strides[i] for i in order))


def kv_cache(
    k_cache: object,
    v_cache: object,
    kv_layout: object,
    kv_dtype: object,
    dtype: str,
    *,
    written: bool,
    packed: bool = False,
    block_scales: tuple[object, object] = (None, None),
) -> KvCache:
    """Checks a KV cache's arguments.

    `dtype` is the type of the queries, or of the tokens to store. Packed keys come back as one page.
    """
    heads_first = checks.choice("kv_layout", kv_layout, ("NHD", "HND")) == "HND"
    axes = ("pages", *(("heads", "tokens") if heads_first else ("tokens", "heads")), "head_size")[packed:]
    k = array("k_cache", k_cache, (dtype, *dtypes.QUANTIZED, "uint8"), axes, written=written)
    v = array("v_cache", v_cache, [k.dtype], (*k.shape[:-1], "v_size"), written=written)
    stored = _format_of(k, kv_dtype, NVFP4, ["uint8"])
    views = [k, v]
    for name, value, cache in zip(("k_block_scales", "v_block_scales"), block_scales, (k, v), strict=True):
        views += _block_scales(name, value, cache, stored, written)
        _require_aligned(cache, stored.row_alignment(_head_size(cache, stored)))
    if packed:
        views = [replace(view, shape=(1, *view.shape), strides=(0, *view.strides)) for view in views]
    if heads_first:
        views = [swap_axes(view, 1, 2) for view in views]
    return KvCache(views[0], views[1], stored, tuple(views[2:]))


def latent_cache(value: object, kv_dtype: object, size: int, *, written: bool = False) -> tuple[View, CacheFormat]:
    """Checks MLA's `[pages, page_size, size]` cache, and returns it with an axis for its one head."""
    axes = ("pages", "page_size")
    cache = array("kv_cache", value, (*_PLAIN, "uint8"), written=written)
    stored = _format_of(cache, kv_dtype, RECORDS, _BYTES)
    if stored.dtype != RECORDS and cache.shape[2:] == (RECORD_BYTES,) != (size,) and cache.dtype in _BYTES:
        raise InputError(f"kv_cache has shape {list(cache.shape)}; records of that size need kv_dtype={RECORDS!r}")
    array("kv_cache", cache, [cache.dtype], (*axes, stored.row_bytes(size) // cache.itemsize))
    _require_aligned(cache, stored.row_alignment(size))
    return replace(cache, shape=(*cache.shape[:2], 1, cache.shape[2]), strides=(*cache.strides[:2], 0, 1)), stored


def _head_size(cache: View, stored: CacheFormat) -> int:
    return cache.shape[-1] * 8 * cache.itemsize // stored.bits


def _format_of(cache: View, kv_dtype: object, packed: str, packed_types: Sequence[str]) -> CacheFormat:
    """Returns the cache's format. `packed` is the one format that the op takes beside the plain types."""
    if kv_dtype is None or dtypes.parse("kv_dtype", kv_dtype, (*_PLAIN, packed), InputError) != packed:
        return FORMATS[checks.stored_type(cache, kv_dtype)]
    if cache.dtype not in packed_types:
        raise InputError(f"kv_dtype={kv_dtype!r} needs a {cache.name} of type uint8, not {cache.dtype}")
    return FORMATS[packed]


def _block_scales(name: str, value: object, cache: View, stored: CacheFormat, written: bool) -> list[View]:
    if not stored.block_size:
        if value is not None:
            raise InputError(f"{name} was given for a {stored.dtype} cache; only kv_dtype={NVFP4!r} has them")
        return []
    size = _head_size(cache, stored)
    stored.check_head(f"{cache.name}'s head size", size)
    shape = [*cache.shape[:-1], size // stored.block_size]
    if value is None:
        raise InputError(f"kv_dtype={NVFP4!r} needs {name}, e4m3 or uint8 of shape {shape}")
    scales = array(name, value, _BYTES, shape, written=written)
    _require_aligned(scales, 4)
    return [scales]


def _require_aligned(view: View, needed: int) -> None:
    if view.alignment < needed:
        strides = view.byte_strides[:-1]
        raise InputError(f"{view.name}'s address and strides ({strides} bytes) must be multiples of {needed} bytes")
