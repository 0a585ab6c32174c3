from typing import Unpack

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks, runs
from xqajit.ops.append.plan import MLA_TOKENS_PER_BLOCK, KeysAndValues, Latents, Side, Slots
from xqajit.ops.append.spec import AppendMlaSpec, AppendSpec
from xqajit.ops.cache_formats import RECORD_LATENT, RECORD_ROTARY, RECORDS
from xqajit.ops.kv_cache import BlockScales, kv_cache, latent_cache
from xqajit.ops.rope import Rope, RopeTables, head_groups
from xqajit.ops.rope.positions import Positions
from xqajit.runtime.view import View, array


@op_function
def append_kv(
    call: Call,
    k: Array,
    v: Array,
    k_cache: Array,
    v_cache: Array,
    slots: Array,
    *,
    kv_layout: str = "NHD",
    kv_dtype: object = None,
    k_scale: float | Array | None = None,
    v_scale: float | Array | None = None,
    k_block_scales: Array | None = None,
    v_block_scales: Array | None = None,
    rope: Rope | None = None,
    positions: Array | None = None,
    **_: Unpack[Launching],
) -> None:
    """Stores `k [T, Hkv, D]` and `v [T, Hkv, Dv]` at int32 or int64 `slots [T]`, each `page · page_size + offset`.

    A slot outside the cache, such as -1, is skipped. `rope` rotates k on the way, by `positions [T]`, or `[3, T]` if it
    has axes. The caches, their layout, type and scales are as in `decode_attention`.
    """
    k = array("k", k, dtypes.HALVES, ("tokens", "heads", "head_size"))
    v = array("v", v, [k.dtype], (*k.shape[:2], "v_size"))
    tokens, heads, size = k.shape
    if (rope is None) != (positions is None):
        raise InputError("rope and positions go together: a slot does not say where in its sequence a token is")
    if isinstance(rope, RopeTables):
        raise InputError("rope must be an xqajit.Rope here; for RopeTables, rotate k with apply_rope first")
    if rope is not None:
        head_groups.checked_rope(rope, k)
    scales = k_block_scales, v_block_scales
    cache = kv_cache(k_cache, v_cache, kv_layout, kv_dtype, k.dtype, written=True, block_scales=scales)
    if cache.heads != heads:
        raise InputError(
            f"k has {heads} heads, but k_cache has {cache.heads} ({k_cache!r} with kv_layout={kv_layout!r})"
        )
    cache.require_key_size(size, "k")
    if cache.value_size != v.shape[2]:
        raise InputError(f"v has heads of size {v.shape[2]}, but v_cache of size {cache.value_size}")
    at, style = Positions.of(positions, rope, [tokens]), rope.style if rope else "none"
    spec = call.stand_in(AppendSpec(size, k.dtype, cache.format.dtype, style, v.shape[2], mrope=bool(at.axes)))
    grid, work = head_groups.work(call.plan(spec), k, (heads, heads), runs.are_wide(k, v), rope, at)
    sides = KeysAndValues(
        k=_side(k, cache.k, checks.scale("k_scale", k_scale, cache.format.dtype, heads)),
        v=_side(v, cache.v, checks.scale("v_scale", v_scale, cache.format.dtype, heads)),
        heads=heads,
    )
    scaling = BlockScales.of(cache.block_scales, lambda view: view.strides[:3]) if cache.block_scales else None
    blocks = [*work, sides, scaling]
    call.launch(spec, grid, [*blocks, Slots.of(slots, tokens, cache.k)], [cache.k, cache.v, *cache.block_scales])


@op_function
def append_mla(
    call: Call,
    latent: Array,
    k_rope: Array,
    kv_cache: Array,
    slots: Array,
    *,
    kv_scale: float | Array | None = None,
    kv_dtype: object = None,
    **_: Unpack[Launching],
) -> None:
    """Stores `latent [T, 512]` and `k_rope [T, 64]` side by side at `slots [T]` of `kv_cache [pages, page_size, 576]`.

    Other widths work too. A slot outside the cache, such as -1, is skipped. An 8-bit cache holds real / `kv_scale`.
    With `kv_dtype="fp8_ds_mla"` the cache is uint8 `[pages, page_size, 656]`, and holds its own scales.
    """
    latent = array("latent", latent, dtypes.HALVES, ("tokens", "latent_size"))
    tokens, latent_size = latent.shape
    k_rope = array("k_rope", k_rope, [latent.dtype], (tokens, "rope_size"))
    size = latent_size + k_rope.shape[1]
    array("kv_cache", kv_cache, (latent.dtype, *dtypes.QUANTIZED, "uint8"))
    cache, stored = latent_cache(kv_cache, kv_dtype, size, written=True)
    if stored.dtype == RECORDS and (latent_size != RECORD_LATENT or k_rope.shape[1] not in (RECORD_ROTARY, 0)):
        raise InputError(
            f"latent and k_rope are {latent_size} and {k_rope.shape[1]} wide; "
            f"for kv_dtype={RECORDS!r} they must be {RECORD_LATENT}, and {RECORD_ROTARY} or 0"
        )
    latents = Latents(
        latent=latent,
        latent_stride=latent.strides[0],
        latent_size=latent_size,
        k_rope=k_rope,
        k_rope_stride=k_rope.strides[0],
        cache=cache,
        cache_strides=cache.strides[:2],
        kv_scale=checks.scale("kv_scale", kv_scale, stored.dtype),
        size=size,
        tokens=runs.countable(latent, tokens),
        wide=runs.are_wide(latent, k_rope),
    )
    grid = runs.ceil_div(tokens, MLA_TOKENS_PER_BLOCK)
    call.launch(AppendMlaSpec(latent.dtype, stored.dtype), grid, [latents, Slots.of(slots, tokens, cache)], [cache])


def _side(new: View, cache: View, scale: checks.Scale) -> Side:
    return Side(new=new, strides=new.strides[:2], cache=cache, cache_strides=cache.strides[:3], scale=scale)
