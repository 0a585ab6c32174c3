"""mla_decode."""

from typing import Unpack

from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks
from xqajit.ops.attention import blocks
from xqajit.ops.attention.launch import Attention, launch_attention, page_table_for
from xqajit.ops.attention.queries import group_queries, log_sum_exp, refuse_without_positions
from xqajit.ops.attention.sharing import checked_prefixes, rows_can_share
from xqajit.ops.kv_cache import latent_cache
from xqajit.ops.mla.latents import LatentQuery
from xqajit.ops.mla.spec import MlaSpec
from xqajit.runtime.view import View, array


@op_function
def mla_decode(
    call: Call,
    q: Array | tuple[Array, Array],
    kv_cache: Array,
    seq_lens: Array,
    *,
    page_table: Array,
    scale: float,
    v_size: int = 512,
    q_scale: float | Array | None = None,
    kv_scale: float | Array | None = None,
    kv_dtype: object = None,
    causal: bool = True,
    fewer_keys: bool = False,
    q_offsets: Array | None = None,
    max_q_len: int | None = None,
    draft_mask: Array | None = None,
    batch_invariant: bool | str = False,
    family: str = "auto",
    out: Array | None = None,
    lse: Array | None = None,
    return_lse: bool = False,
    prefixes: Array | None = None,
    lookahead: int | None = None,
    window: int | None = None,
    chunk: int | None = None,
    softcap: float | None = None,
    **_: Unpack[Launching],
) -> View | tuple[View, View]:
    """Computes multi-head latent attention with absorbed weights: all heads share one key, which starts with the value.

    Args:
        q: `[B, H, 576]`, or the pair of its 512- and 64-wide parts, with the leading axes of `decode_attention`.
            float16, bfloat16 or e4m3.
        kv_cache: `[pages, page_size, 576]`, in the result's type, e4m3, e5m2 or int8. With
            `kv_dtype="fp8_ds_mla"` it is DeepSeek's records, uint8 `[pages, page_size, 656]`.
        scale: Multiplies q·k. It is the model's own, and never `576**-0.5`.
        v_size: The value's width.
        q_scale, kv_scale: real = stored × scale, for 8-bit data. A float, or float32 `[1]`.
        out: q's leading axes, H and `v_size`, in q's type, or bfloat16 for an fp8 q.

    The other arguments are those of `decode_attention`.
    """
    query = LatentQuery.of(q)
    queries, heads = group_queries(query.head, q_offsets, max_q_len, draft_mask), query.head.shape[-2]
    cache, stored = latent_cache(kv_cache, kv_dtype, query.size)
    causal, drafts = checks.flag("causal", causal), queries.drafts(draft_mask)
    if not causal:
        refuse_without_positions(draft_mask=draft_mask, lookahead=lookahead, window=window, chunk=chunk)
    lookahead = checks.optional_count("lookahead", lookahead, lowest=0)
    window, chunk = checks.optional_count("window", window), checks.optional_count("chunk", chunk)
    softcap = checks.optional_positive("softcap", softcap)
    if drafts and fewer_keys:
        raise InputError("fewer_keys cannot go with draft_mask: its tokens are keys")
    invariant, by_token = checks.invariance(batch_invariant)
    shared = checked_prefixes(prefixes, queries, invariant)
    if shared and (window or chunk or not rows_can_share(queries, heads, checks.integer("v_size", v_size))):
        shared = None
    spec = MlaSpec(
        heads,
        query.size,
        v_size,
        dtype=query.dtype,
        kv_dtype=stored.dtype,
        page_size=cache.shape[1],
        draft_mask=drafts is not None,
        batch_invariant=invariant,
        lookahead=bool(lookahead),
        softcap=softcap is not None,
        family=family,
        prefixes=shared is not None,
    ).for_queries(queries.most)
    out = queries.output(call, out, [spec.out_dtype], heads, spec.v_size)
    lse = log_sum_exp(call, lse, return_lse, out.shape[:-1])
    call.allow_in_place(out, query.head)
    attention = Attention(
        queries=queries,
        q=query.head,
        q_tail=query.tail,
        k=cache,
        page_table=page_table_for(page_table, queries),
        seq_lens=array("seq_lens", seq_lens, ["int32"], [queries.sequences]),
        prefixes=shared,
        out=out,
        lse=lse,
        scale=checks.real("scale", scale),
        causal=causal,
        window=window,
        chunk=chunk,
        softcap=softcap,
        queries_are_keys=not checks.flag("fewer_keys", fewer_keys) and causal,
    )
    features = [
        drafts,
        blocks.Lookahead(lookahead=lookahead) if lookahead else None,
        blocks.Invariance(may_split=not by_token) if spec.batch_invariant else None,
        *query.features(queries, stored, q_scale, kv_scale),
    ]
    launch_attention(call, spec, attention, features)
    return (out, lse) if lse and return_lse else out
