"""sparse_attention and sparse_mla."""

from typing import Unpack

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks
from xqajit.ops.attention import blocks
from xqajit.ops.attention.launch import LONGEST_SEQUENCE, Attention, launch_attention
from xqajit.ops.attention.queries import Queries, log_sum_exp
from xqajit.ops.kv_cache import kv_cache, latent_cache
from xqajit.ops.mla.latents import LatentQuery
from xqajit.ops.sparse.spec import SparseMlaSpec, SparseSpec
from xqajit.runtime.view import View, array

_MOST_SLOTS = 2**31  # of a cache, so that no negative slot lies inside it


@op_function
def sparse_attention(
    call: Call,
    q: Array,
    k_cache: Array,
    v_cache: Array,
    slots: Array,
    *,
    slot_counts: Array | None = None,
    kv_layout: str = "NHD",
    kv_dtype: object = None,
    scale: float | None = None,
    k_scale: float | Array | None = None,
    v_scale: float | Array | None = None,
    k_block_scales: Array | None = None,
    v_block_scales: Array | None = None,
    sinks: Array | None = None,
    batch_invariant: bool = False,
    family: str = "auto",
    out: Array | None = None,
    lse: Array | None = None,
    return_lse: bool = False,
    **_: Unpack[Launching],
) -> View | tuple[View, View]:
    """Each token attends to exactly its own slots of a paged cache, in any order and with no causality.

    Args:
        q: `[T, Hq, D]`, float16 or bfloat16.
        slots: int32 `[T, K]`, or `[T, Hkv, K]` for a list per KV head. Each is `page · page_size + offset`. One outside
            the cache, such as -1, is skipped. -2**31 marks bad data, and makes the result NaN.
        slot_counts: int32 `[T]`. Only so many of a token's first entries are read, and the work is balanced by them.
        k_scale, v_scale: real = stored × scale, below 16 bits. A float, or float32 `[1]` or `[Hkv]`.
        batch_invariant: A token's bits then depend on its own list alone, whose length is K or its `slot_counts`.

    The other arguments are those of `decode_attention`. A token with no slot gives zeros.
    """
    q = array("q", q, dtypes.HALVES)
    queries, (heads, size) = _each_by_itself(q), q.shape[1:]
    scales = k_block_scales, v_block_scales
    cache = kv_cache(k_cache, v_cache, kv_layout, kv_dtype, q.dtype, written=False, block_scales=scales)
    cache.require_key_size(size, "q")
    cache.refuse_other_layout(heads, kv_layout)
    spec = SparseSpec(
        size,
        heads,
        cache.heads,
        dtype=q.dtype,
        kv_dtype=cache.format.dtype,
        page_size=cache.k.shape[1],
        v_size=cache.value_size,
        batch_invariant=checks.flag("batch_invariant", batch_invariant),
        family=family,
    )
    out = queries.output(call, out, [q.dtype], heads, cache.value_size)
    lse = log_sum_exp(call, lse, return_lse, q.shape[:-1])
    call.allow_in_place(out, q)
    attention = Attention(
        queries=queries,
        q=q,
        k=cache.k,
        v=cache.v,
        block_scales=cache.block_scales,
        lists=_lists(queries, cache.k, slots, slot_counts),
        out=out,
        lse=lse,
        scale=size**-0.5 if scale is None else checks.real("scale", scale),
        causal=False,
    )
    cache_scales = blocks.CacheScales(
        k_scale=checks.scale("k_scale", k_scale, cache.format.dtype, cache.heads),
        v_scale=checks.scale("v_scale", v_scale, cache.format.dtype, cache.heads),
        k_scale_step=0,
        v_scale_step=0,
    )
    features = [blocks.Sinks.of(sinks, heads), _invariance(spec), cache_scales if cache.format.scaled else None]
    launch_attention(call, spec, attention, features)
    return (out, lse) if lse and return_lse else out


@op_function
def sparse_mla(
    call: Call,
    q: Array | tuple[Array, Array],
    kv_cache: Array,
    slots: Array,
    *,
    scale: float,
    v_size: int = 512,
    slot_counts: Array | None = None,
    kv_dtype: object = None,
    q_scale: float | Array | None = None,
    kv_scale: float | Array | None = None,
    sinks: Array | None = None,
    batch_invariant: bool = False,
    family: str = "auto",
    out: Array | None = None,
    lse: Array | None = None,
    return_lse: bool = False,
    **_: Unpack[Launching],
) -> View | tuple[View, View]:
    """Computes `mla_decode` over the slots that each token has chosen.

    Args:
        q: `[T, H, 576]`, or the pair of its 512- and 64-wide parts. It is 512 wide where keys have no rotary part.
        kv_cache: `[pages, page_size, D]`. With `kv_dtype="fp8_ds_mla"` it is uint8 `[pages, page_size, 656]`.
        slots: int32 `[T, K]` or `[T, 1, K]`.

    `slots`, `slot_counts` and `batch_invariant` mean what they do in `sparse_attention`, `sinks` what they do in
    `decode_attention`, and the other arguments what they do in `mla_decode`.
    """
    query = LatentQuery.of(q)
    queries, heads = _each_by_itself(query.head), query.head.shape[1]
    cache, stored = latent_cache(kv_cache, kv_dtype, query.size)
    spec = SparseMlaSpec(
        heads,
        query.size,
        v_size,
        dtype=query.dtype,
        kv_dtype=stored.dtype,
        page_size=cache.shape[1],
        batch_invariant=checks.flag("batch_invariant", batch_invariant),
        family=family,
    )
    out = queries.output(call, out, [spec.out_dtype], heads, spec.v_size)
    lse = log_sum_exp(call, lse, return_lse, out.shape[:-1])
    call.allow_in_place(out, query.head)
    attention = Attention(
        queries=queries,
        q=query.head,
        q_tail=query.tail,
        k=cache,
        lists=_lists(queries, cache, slots, slot_counts),
        out=out,
        lse=lse,
        scale=checks.real("scale", scale),
        causal=False,
    )
    features = [blocks.Sinks.of(sinks, heads), _invariance(spec), *query.features(queries, stored, q_scale, kv_scale)]
    launch_attention(call, spec, attention, features)
    return (out, lse) if lse and return_lse else out


def _each_by_itself(q: View) -> Queries:
    tokens = array(q.name, q, [q.dtype], ["tokens", "heads", "size"]).shape[0]
    return Queries((tokens,), tokens, 1)


def _lists(queries: Queries, cache: View, slots: object, slot_counts: object) -> blocks.SlotLists:
    pages, page_size, heads, _ = cache.shape
    if pages * page_size > _MOST_SLOTS:
        raise InputError(f"{cache.name} has {pages * page_size} slots, and int32 can name {_MOST_SLOTS}")
    each_head = isinstance(slots, View) and slots.ndim == 3
    lists = array("slots", slots, ["int32"], [queries.sequences, *[heads] * each_head, "K"])
    if lists.shape[-1] > LONGEST_SEQUENCE:
        raise InputError(f"slots has {lists.shape[-1]} entries for each token; the limit is {LONGEST_SEQUENCE}")
    counts = None if slot_counts is None else queries.like("slot_counts", slot_counts, ["int32"])
    return blocks.SlotLists(slots=lists, slot_strides=lists.strides[:-1], slot_counts=counts)


def _invariance(spec: SparseSpec | SparseMlaSpec) -> blocks.Invariance | None:
    return blocks.Invariance(may_split=True) if spec.batch_invariant else None
