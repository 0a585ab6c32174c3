"""decode_attention."""

from collections.abc import Sequence
from typing import Unpack

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks, indices
from xqajit.ops.attention import blocks
from xqajit.ops.attention.launch import LONGEST_SEQUENCE, Attention, launch_attention, page_table_for
from xqajit.ops.attention.queries import Queries, group_queries, log_sum_exp, refuse_without_positions
from xqajit.ops.attention.sharing import checked_prefixes, rows_can_share
from xqajit.ops.decode.spec import DecodeSpec, halves_beside
from xqajit.ops.kv_cache import KvCache, kv_cache
from xqajit.ops.rope.frequencies import Rope
from xqajit.ops.rope.head_groups import checked_rope
from xqajit.ops.rope.positions import Positions
from xqajit.ops.rope.tables import RopeTables, Tables
from xqajit.ops.variant import Variant
from xqajit.ops.variant.arguments import bind
from xqajit.runtime.params import Block
from xqajit.runtime.view import View, array


@op_function
def decode_attention(
    call: Call,
    q: Array,
    k_cache: Array,
    v_cache: Array,
    seq_lens: Array | None,
    *,
    page_table: Array | None = None,
    kv_offsets: Array | None = None,
    kv_layout: str = "NHD",
    kv_dtype: object = None,
    scale: float | None = None,
    k_scale: float | Array | None = None,
    v_scale: float | Array | None = None,
    k_block_scales: Array | None = None,
    v_block_scales: Array | None = None,
    causal: bool = True,
    fewer_keys: bool = False,
    lookahead: int | None = None,
    window: int | None = None,
    chunk: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    alibi_slopes: Array | None = None,
    q_offsets: Array | None = None,
    max_q_len: int | None = None,
    draft_mask: Array | None = None,
    draft_positions: str = "depth",
    beam_indices: Array | None = None,
    prompt_lens: Array | None = None,
    k_new: Array | None = None,
    v_new: Array | None = None,
    rope: Rope | RopeTables | None = None,
    positions: Array | None = None,
    skip_softmax: float | None = None,
    batch_invariant: bool | str = False,
    variant: Variant | None = None,
    variant_args: Sequence[float | Array] | None = None,
    family: str = "auto",
    out: Array | None = None,
    out_scale: float | Array | None = None,
    lse: Array | None = None,
    return_lse: bool = False,
    prefixes: Array | None = None,
    q_scale: float | Array | None = None,
    **_: Unpack[Launching],
) -> View | tuple[View, View]:
    """Computes attention over a KV cache, for decode, draft verification and prefill, alone or mixed in one batch.

    Args:
        q: `[B, Hq, D]`; `[B, S, Hq, D]` for S tokens each; or `[T, Hq, D]` with `q_offsets`. float16 or bfloat16,
            or e4m3 over an e4m3 cache. Query head h uses KV head `h // (Hq/Hkv)`.
        k_cache, v_cache: `[pages, page_size, Hkv, D]`, in q's type, e4m3, e5m2 or int8. Values may have a size of
            their own, which the result then has.
        seq_lens: int32 `[B]`, including this call's query tokens, which come last. 0 is padding, and gives zeros.
            Without a page table, None means all of a sequence's tokens.
        page_table: int32 `[B, max_pages]`. Without one, the caches' first axis is the sequence.
        kv_offsets: int32 `[B + 1]`, where each sequence starts in packed caches of `[tokens, Hkv, D]`.
        kv_layout: "HND" for caches of `[pages, Hkv, page_size, D]`.
        kv_dtype: What a uint8 cache holds; e4m3 by default. With "nvfp4" its last axis is `D / 2`.
        scale: Multiplies q·k; `D**-0.5` by default.
        k_scale, v_scale: real = stored × scale, below 16 bits. A float, or float32 `[1]`, `[Hkv]` or `[B, Hkv]`.
        q_scale: The same for an e4m3 q. A float, or float32 `[1]`.
        k_block_scales, v_block_scales: For "nvfp4", e4m3 or uint8 like the caches, with a last axis of `D / 16`.
        causal: If False, a query sees all `seq_len` keys.
        fewer_keys: A sequence may have fewer keys than queries, as always with `kv_offsets`. Its first rows are zeros.
        lookahead: A query at position p also sees the keys up to `p + lookahead`.
        window: A query at position p sees the keys above `p − window`.
        chunk: A query sees the keys with its own `position // chunk`.
        softcap: A logit is `softcap · tanh(scale · q·k / softcap)`.
        sinks: float32, float16 or bfloat16 `[Hq]`. `exp(sink)` joins the softmax's sum.
        alibi_slopes: float32 `[Hq]` or `[B, Hq]`. Adds `−slope · abs(key position − p)`.
        q_offsets: int32 `[B + 1]`, where each sequence's queries start in q.
        max_q_len: A bound on a sequence's queries, which saves launches. By default it is q's number of tokens.
        draft_mask: uint32 words from `pack_mask`, with q's leading axes. Bit j says that a token sees draft token j.
        draft_positions: A draft token's position follows its "depth" in the tree, or its "index".
        beam_indices: int32 `[requests, W, capacity]`, with B = requests × W: the beam that holds each token.
        prompt_lens: int32 `[requests]`, the first tokens that all beams read from beam 0.
        k_new, v_new: Like q, with Hkv heads. They are stored in each sequence's last slots, and attended to.
            Beside an e4m3 q they are float16 or bfloat16.
        rope, positions: Rotates q and `k_new`, by their own positions or by these, which have q's leading axes.
            For a `rope` with axes, an axis of 3 may come before those.
        skip_softmax: A factor f. Skips the values of tiles whose weights are all below `f / seq_len` of the largest.
        batch_invariant: A sequence's bits then depend on nothing else in the batch. With "tokens", no sequence
            is split, and a token's bits do not depend on how many others of its sequence are in the call either.
        variant, variant_args: Your own score and mask functions, and the numbers and arrays that they take.
        family: "auto", "mma", "wgmma" or "tcgen05".
        out, out_scale: q's shape, in q's type or in fp8 with its scale. It may be q itself.
            For an e4m3 q it may have either 16-bit type, and is bfloat16 by default.
        lse: Receives the natural log of each row's softmax sum: float32, q's shape without D, with any strides.
        return_lse: Returns `(out, lse)`.
        prefixes: From `find_prefixes`. Sequences then read the pages that they share once.
        stream, engine: By default the current stream of q's library, and the process's `Engine`.

    A bad length, page or offset on the device makes that sequence's result NaN.
    """
    q = array("q", q, (*dtypes.QUERIES, "uint8"))
    dtype = checks.stored_type(q)
    halves = halves_beside(dtype)
    queries, (heads, size) = group_queries(q, q_offsets, max_q_len, draft_mask), q.shape[-2:]
    causal, appends = checks.flag("causal", causal), k_new is not None
    if not causal:
        refuse_without_positions(window=window, chunk=chunk, alibi_slopes=alibi_slopes, draft_mask=draft_mask)
        refuse_without_positions(lookahead=lookahead, rope=rope if positions is None else None)
    if beam_indices is not None:
        _refuse_with_beams(q_offsets=q_offsets, draft_mask=draft_mask)
    _require("k_new", k_new, "v_new", v_new)
    _require("v_new", v_new, "k_new", k_new)
    _require("positions", positions, "rope", rope)
    _require("prefixes", prefixes, "page_table", page_table)
    if prefixes is not None and beam_indices is not None:
        raise InputError("prefixes cannot go with beam_indices: beams share their prompt through prompt_lens")
    _require("prompt_lens", prompt_lens, "beam_indices", beam_indices)

    fewer_keys = checks.flag("fewer_keys", fewer_keys)
    if fewer_keys and (appends or draft_mask is not None):
        raise InputError("fewer_keys cannot go with k_new or draft_mask: their tokens are keys")

    packed, scales = kv_offsets is not None, (k_block_scales, v_block_scales)
    _require_fp8_cache(dtype, k_cache, kv_dtype)
    cache = kv_cache(k_cache, v_cache, kv_layout, kv_dtype, dtype, written=appends, packed=packed, block_scales=scales)
    cache.require_key_size(size, "q")
    cache.refuse_other_layout(heads, kv_layout)
    page_size, kv_heads, v_size = cache.k.shape[1], cache.heads, cache.value_size
    table, starts = _addressing(queries, cache.k, page_table, kv_offsets)
    queries, beams = _beams(queries, beam_indices, prompt_lens)
    if v_size != size and v_size % 8:
        raise InputError(f"v_cache has shape {list(cache.v.shape)}; its last axis must be a multiple of 8")
    out = queries.output(call, out, (*halves, *dtypes.FP8, "uint8"), heads, v_size)
    lse = log_sum_exp(call, lse, return_lse, q.shape[:-1])
    call.allow_in_place(out, q)
    drafts = queries.drafts(draft_mask, draft_positions)
    rope = None if rope is None else checked_rope(rope, q)
    at = Positions() if positions is None else Positions.of(positions, rope, queries.leading)
    skip_factor = checks.optional_positive("skip_softmax", skip_softmax)
    varied = bind(variant, variant_args)
    invariant, by_token = checks.invariance(batch_invariant)
    if by_token and skip_factor:
        raise InputError('skip_softmax cannot go with batch_invariant="tokens": rows decide together what is skipped')
    window, chunk = checks.optional_count("window", window), checks.optional_count("chunk", chunk)
    key_scale, key_step = _cache_scale("k_scale", k_scale, queries, cache)
    value_scale, value_step = _cache_scale("v_scale", v_scale, queries, cache)
    shared = checked_prefixes(prefixes, queries, invariant)
    if shared and table:
        # A group's rows must all see the whole prefix, and under the same scales.
        hides_start = any(reach < page_size * table.shape[1] for reach in (window, chunk) if reach)
        if (
            hides_start
            or key_step
            or value_step
            or skip_factor
            or not rows_can_share(queries, heads // max(kv_heads, 1), v_size)
        ):
            shared = None
    new = _new_tokens(queries, halves, cache, k_new, v_new)
    spec = DecodeSpec(
        size,
        heads,
        kv_heads,
        dtype=dtype,
        kv_dtype=cache.format.dtype,
        page_size=page_size if table else None,
        beam_width=queries.beam_width,
        rope_style=rope.style if rope else "none",
        mrope=bool(at.axes),
        rope_tables=isinstance(rope, RopeTables),
        fused_append=appends,
        draft_mask=drafts is not None,
        skip_softmax=skip_factor is not None,
        batch_invariant=invariant,
        out_dtype=checks.stored_type(out),
        v_size=v_size,
        packed_keys=starts is not None,
        variant=varied.variant,
        variant_args=varied.types,
        family=family,
        prefixes=shared is not None,
        new_dtype=new.k_new.dtype if new.k_new else None,
    ).for_queries(queries.most)
    attention = Attention(
        queries=queries,
        q=q,
        k=cache.k,
        v=cache.v,
        block_scales=cache.block_scales,
        page_table=table,
        kv_offsets=starts,
        seq_lens=array("seq_lens", seq_lens, ["int32"], [queries.sequences]) if table or seq_lens is not None else None,
        prefixes=shared,
        out=out,
        lse=lse,
        scale=size**-0.5 if scale is None else checks.real("scale", scale),
        causal=causal,
        window=window,
        chunk=chunk,
        softcap=checks.optional_positive("softcap", softcap),
        queries_are_keys=appends or drafts is not None or (causal and not fewer_keys and not starts),
        appends=appends,
        token_limit=min(beams.beam_indices.shape[2], LONGEST_SEQUENCE) if beams.beam_indices else LONGEST_SEQUENCE,
    )
    cache_scales = blocks.CacheScales(
        k_scale=key_scale, v_scale=value_scale, k_scale_step=key_step, v_scale_step=value_step
    )
    result_scale = blocks.OutScale(out_scale=checks.scale("out_scale", out_scale, checks.stored_type(out)))
    query_scale = blocks.QueryScale(q_scale=checks.scale("q_scale", q_scale, dtype))
    features = [
        beams,
        drafts,
        blocks.Invariance(may_split=not by_token) if spec.batch_invariant else None,
        *(_rotation(queries, rope, at) if rope else ()),
        at.axes,
        varied.block,
        blocks.Sinks.of(sinks, heads),
        blocks.Lookahead(lookahead=checks.optional_count("lookahead", lookahead, lowest=0) or 0),
        _alibi(alibi_slopes, queries, heads),
        blocks.Skipping(skip_factor=skip_factor) if skip_factor else None,
        new if spec.fused_append else None,
        cache_scales if cache.format.scaled else None,
        query_scale if dtype in dtypes.FP8 else None,
        result_scale if spec.out_dtype in dtypes.FP8 else None,
    ]
    launch_attention(call, spec, attention, features)
    return (out, lse) if lse and return_lse else out


def _require(name: str, value: object, needed: str, needed_value: object) -> None:
    if value is not None and needed_value is None:
        raise InputError(f"{name} has no meaning without {needed}")


def _require_fp8_cache(dtype: str, k_cache: object, kv_dtype: object) -> None:
    if dtype in dtypes.FP8 and isinstance(k_cache, View):
        stored = checks.stored_type(k_cache) if kv_dtype is None else dtypes.name_of(kv_dtype)
        if stored != dtype:
            raise InputError(f"q has type {dtype}, which needs a k_cache of that type, not {stored}")


def _refuse_with_beams(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name} cannot go with beam_indices: each beam has exactly one query token")


def _addressing(queries: Queries, k: View, page_table: object, kv_offsets: object) -> tuple[View | None, View | None]:
    if kv_offsets is None and page_table is None and k.shape[0] != queries.sequences:
        raise InputError(
            f"without a page_table, k_cache's first axis ({k.shape[0]}) must be the batch ({queries.sequences})"
        )
    if kv_offsets is None:
        return None if page_table is None else page_table_for(page_table, queries), None
    if page_table is not None:
        raise InputError("kv_offsets cannot go with page_table: packed keys have no pages")
    if k.shape[1] > LONGEST_SEQUENCE:
        raise InputError(f"k_cache has {k.shape[1]} packed tokens; the limit is {LONGEST_SEQUENCE}")
    return None, array("kv_offsets", kv_offsets, ["int32"], [queries.sequences + 1])


def _cache_scale(name: str, value: object, queries: Queries, cache: KvCache) -> tuple[checks.Scale, int]:
    """Returns a cache's scale, and its stride over sequences."""
    heads = cache.heads
    if not isinstance(value, View) or value.ndim != 2 or value.size == 1 or not cache.format.scaled:
        return checks.scale(name, value, cache.format.dtype, heads), 0
    step, stride = array(name, value, ["float32"], [queries.sequences, heads], any_strides=True).strides
    if step and queries.beam_width > 1:
        raise InputError(f"{name} cannot differ between beams, which read each other's tokens")
    return checks.Scale(value=1.0, values=value, stride=stride), step


def _alibi(slopes: object, queries: Queries, heads: int) -> blocks.Alibi:
    each_own = isinstance(slopes, View) and slopes.ndim == 2
    shape = [queries.sequences, heads] if each_own else [heads]
    view = None if slopes is None else array("alibi_slopes", slopes, ["float32"], shape)
    return blocks.Alibi(alibi_slopes=view, alibi_stride=view.strides[0] if view and each_own else 0)


def _beams(queries: Queries, beam_indices: object, prompt_lens: object) -> tuple[Queries, blocks.Beams]:
    if beam_indices is None:
        return queries, blocks.Beams(beam_indices=None, beam_strides=(), prompt_lens=None)
    sources = array("beam_indices", beam_indices, ["int32"], ["requests", "beam_width", "capacity"])
    requests, width, _ = sources.shape
    if not 1 <= width <= 16 or requests * width != queries.sequences:
        raise InputError(
            f"beam_indices has {requests} requests of {width} beams; the beam_width must be 1 to 16, "
            f"and their product the batch ({queries.sequences})"
        )
    if queries.most != 1:
        raise InputError(f"q has {queries.most} tokens for each sequence, and with beam_indices each beam has one")
    prompts = None if prompt_lens is None else array("prompt_lens", prompt_lens, ["int32"], [requests])
    beams = blocks.Beams(beam_indices=sources, beam_strides=sources.strides[:2], prompt_lens=prompts)
    return queries.in_beams(width), beams


def _new_tokens(
    queries: Queries, types: Sequence[str], cache: KvCache, k_new: object, v_new: object
) -> blocks.NewTokens:
    """A kernel that rotates has this block also where a call appends nothing."""
    k = None if k_new is None else queries.like("k_new", k_new, types, cache.heads, cache.key_size)
    v = None if k is None else queries.like("v_new", v_new, [k.dtype], cache.heads, cache.value_size)
    return blocks.NewTokens(k_new=k, k_new_strides=queries.strides(k), v_new=v, v_new_strides=queries.strides(v))


def _rotation(queries: Queries, rope: Rope | RopeTables, at: Positions) -> list[Block]:
    rotation = blocks.Rotation(
        positions=indices.Indices.of(at.view),
        position_strides=queries.strides(at.first_axis, heads=False),
        rotary_pairs=rope.rotary_dim // 2,
    )
    if isinstance(rope, RopeTables):
        return [rotation, Tables.of(rope)]
    return [rotation, blocks.Frequencies(turns=rope.turns, rope_factor=rope.attention_factor)]
