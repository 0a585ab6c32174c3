"""FlashAttention's dense, variable-length and cached calls."""

from dataclasses import replace
from typing import Any, Unpack

import torch
from torch import Tensor

from xqajit.errors import InputError
from xqajit.integrations.flash_attn import arguments, cache, latent, rotary, unused
from xqajit.integrations.flash_attn.arguments import Keywords, Options, Tokens, Window, dense_rows
from xqajit.integrations.flash_attn.attend import Result, attend
from xqajit.integrations.flash_attn.cache import Keys


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    return_softmax_lse: bool = False,
    **keywords: Unpack[Keywords],
) -> Result:
    """Computes attention over dense arrays, as FlashAttention's function of this name does.

    q is `[B, S, Hq, D]`, k `[B, Skv, Hkv, D]` and v `[B, Skv, Hkv, Dv]`. The log-sum-exp is `[B, Hq, S]`.
    """
    returned = arguments.count_results(return_softmax_lse, return_attn_probs, dropout_p)
    options = Options.of(softmax_scale, causal, window_size, softcap, alibi_slopes, returned, keywords)
    if options.only_qv:
        q, k, options = latent.values_as_keys(v, options)
    arguments.require_tensors(4, q=q, k=k, v=v)
    return attend(Tokens.of_queries(q, None, None), Keys(dense_rows(k), dense_rows(v)), options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | Tensor | None = None,
    max_seqlen_k: int | Tensor | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    page_table: Tensor | None = None,
    return_softmax_lse: bool = False,
    **keywords: Unpack[Keywords],
) -> Result:
    """Computes attention over sequences of several lengths, as FlashAttention's function of this name does.

    q is `[total, Hq, D]`; k and v are packed likewise, or paged with a table. The log-sum-exp is `[Hq, total]`.
    Without their offsets, the queries or the keys have the shapes of `flash_attn_func`.
    """
    returned = arguments.count_results(return_softmax_lse, return_attn_probs, dropout_p)
    options = Options.of(softmax_scale, causal, window_size, softcap, alibi_slopes, returned, keywords)
    if options.only_qv:
        q, k, options = latent.values_as_keys(v, options)
    queries, table = Tokens.of_queries(q, cu_seqlens_q, max_seqlen_q), arguments.table(block_table, page_table)
    offsets = arguments.integers("cu_seqlens_k", cu_seqlens_k, queries.sequences + 1)
    lengths = arguments.integers("seqused_k", seqused_k, queries.sequences)
    if offsets is None and lengths is None and (table is not None or getattr(k, "ndim", 4) != 4):
        raise InputError("the keys' lengths are missing; give cu_seqlens_k or seqused_k")
    packed = table is None and offsets is not None
    arguments.require_tensors(3 if packed else 4, k=k, v=v)
    if packed:
        keys = Keys(dense_rows(k), dense_rows(v), lengths, offsets=offsets, longest=arguments.bound(max_seqlen_k, k))
    else:
        keys = Keys(k, v, offsets.diff() if lengths is None and offsets is not None else lengths, table)
    if (used := arguments.integers("seqused_q", seqused_q, queries.sequences)) is not None:
        arguments.require_device(q, k=k, cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=offsets, seqused_q=used)
        arguments.require_device(q, seqused_k=lengths)
        return unused.attend_with_used_queries(queries, keys, options, used)
    return attend(queries, keys, options)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | Tensor | None = None,
    rotary_seqlens: Tensor | None = None,
    **keywords: Unpack[Keywords],
) -> Result:
    """Attends to a cache, after storing `k` and `v` behind its first `cache_seqlens` tokens."""
    returned = arguments.count_results(return_softmax_lse)
    options = Options.of(softmax_scale, causal, window_size, softcap, alibi_slopes, returned, keywords, num_splits)
    if options.only_qv:
        arguments.refuse_without("a k_cache, which only_qv leaves unread", k=k)
        q, k_cache, options = latent.values_as_keys(v_cache, options)
    queries = Tokens.of_queries(q, cu_seqlens_q, max_seqlen_q)
    arguments.require_tensors(4, k_cache=k_cache, v_cache=v_cache)
    arguments.refuse_gradients(q=q, k=k, v=v, k_cache=k_cache, v_cache=v_cache)
    table = arguments.table(block_table, page_table)
    arguments.require_device(q, block_table=table, cache_seqlens=cache_seqlens, cache_batch_idx=cache_batch_idx)
    keys = cache.select(k_cache, v_cache, table, cache_batch_idx, cache_seqlens, queries.sequences)
    if (pads := arguments.integers("cache_leftpad", cache_leftpad, queries.sequences)) is not None:
        arguments.require_device(q, cache_leftpad=pads, k_cache=k_cache)
    if rotary_cos is None:  # FlashAttention 3's tests pass rotary_seqlens all the same, and it reads none
        arguments.refuse_without("rotary_cos", rotary_sin=rotary_sin)
    if k is None:  # SGLang passes cu_seqlens_k_new all the same, and FlashAttention 3 does not read it
        arguments.refuse_without("k", v=v, rotary_cos=rotary_cos)
        return attend(queries, unused.without_left_padding(keys, pads), options)

    if v is None or cache_seqlens is None or keys.lengths is None:
        raise InputError("k needs v, and cache_seqlens to say where they go")
    new = cache.new_keys(k, v, cu_seqlens_k_new, keys, queries.sequences)
    arguments.require_device(q, k=k, v=v, k_cache=k_cache, cu_seqlens_q=cu_seqlens_q, cu_seqlens_k_new=cu_seqlens_k_new)
    if not queries.sequences:
        return attend(queries, keys, options)
    one_step = pads is None and _is_one_step(queries, new, keys, options)
    fused: dict[str, Any] = {}
    if rotary_cos is not None:
        arguments.require_device(q, rotary_cos=rotary_cos, rotary_sin=rotary_sin, rotary_seqlens=rotary_seqlens)
        starts = arguments.integers("rotary_seqlens", rotary_seqlens, queries.sequences)
        first = keys.lengths if starts is None else starts
        rotation = rotary.Rotation.of(rotary_cos, rotary_sin, rotary_interleaved, first, q.shape[-1])
        # The attention kernel gives a query and its key one position, and knows that position in a causal call.
        if one_step and (options.is_local or (q.shape[1] if queries.most is None else queries.most) == 1):
            is_known = options.is_local and starts is None
            fused = {"rope": rotation.tables, "positions": None if is_known else rotation.positions(queries)}
        else:
            queries, new = rotation(queries, options.engine, advancing=options.is_local), rotation(new, options.engine)
    if one_step:
        counts = k.shape[1] if new.offsets is None else new.offsets.diff()
        keys = replace(keys, lengths=keys.lengths + counts)
        return attend(queries, keys, options, k_new=new.x, v_new=dense_rows(v), **fused)
    longer = unused.without_left_padding(cache.extended(keys, new), pads)
    attend(queries, longer, replace(options, engine=options.engine.checker()))  # so that a refused call stores nothing
    cache.append(keys, new, v, options.engine)
    return attend(queries, longer, options)


def get_scheduler_metadata(*positional: object, **keywords: object) -> Tensor:
    """Returns an empty plan, on the device of `cache_seqlens`. Our kernels divide their work themselves."""
    devices = (value.device for value in (keywords.get("cache_seqlens"), *positional) if isinstance(value, Tensor))
    return torch.empty(0, dtype=torch.int32, device=next(devices, None))


def _is_one_step(queries: Tokens, new: Tokens, keys: Keys, options: Options) -> bool:
    """Tells whether the attention kernel can store the new tokens itself, which it does for one with each query."""
    alike = queries.offsets is new.offsets and new.x.shape[:-2] == queries.x.shape[:-2]
    # The pieces of other caches may overlap, and the kernel writes to no such array.
    writable = keys.is_native or (keys.k.is_contiguous() and keys.v.is_contiguous())
    is_whole = not (keys.k.shape[-1] | keys.v.shape[-1]) % 8
    return alike and writable and is_whole and options.qv is None and keys.k.dtype in (torch.float16, torch.bfloat16)
