"""FlashInfer's decode functions on our kernel, so that switching is a change of import."""

import math
from typing import Any

import torch
from torch import Tensor

from xqajit import Variant, decode_attention
from xqajit.errors import InputError
from xqajit.integrations.stand_in_checks import refuse_broadcast, require_scalars
from xqajit.ops import checks

Scale = float | Tensor
_FOUR_BITS = (torch.uint8, torch.float4_e2m1fn_x2)
# Only an 8-bit cache has a scale that the kernel reads from the device. In q, one could overflow and would be rounded.
_SCALED_LOGITS = Variant(score=lambda score, b, h, q, k, scale: score * scale)


def xqa_batch_decode_with_kv_cache(
    query: Tensor,
    kv_cache: Tensor | tuple[Tensor, Tensor],
    workspace_buffer: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    max_seq_len: int,
    bmm1_scale: Scale = 1.0,
    bmm2_scale: Scale = 1.0,
    window_left: int = -1,
    out: Tensor | None = None,
    sinks: Tensor | None = None,
    kv_layout: str = "NHD",
    enable_pdl: bool | None = None,
    q_len_per_req: int | None = 1,
    o_scale: float | None = 1.0,
    mask: Tensor | None = None,
    kv_cache_sf: Tensor | tuple[Tensor, Tensor] | None = None,
    q_cu_seq_lens: Tensor | None = None,
) -> Tensor:
    """Computes softmax(bmm1_scale · q·k) · v · bmm2_scale · o_scale on the stored k and v.

    An fp8 `out` holds that / o_scale.

    `workspace_buffer`, `max_seq_len` and `enable_pdl` cannot change a result, and our kernel has no use for them.
    """
    count = checks.integer("q_len_per_req", 1 if q_len_per_req is None else q_len_per_req, int(q_cu_seq_lens is None))
    if q_cu_seq_lens is not None and count == 1:  # the default, which says nothing of the longest request
        if mask is not None:
            raise InputError("mask and q_cu_seq_lens need q_len_per_req, the most tokens of a request, above 1")
        _require_tensors(query=query)
        count = len(query) if query.ndim else 1
    return _decode(
        query,
        kv_cache,
        block_tables,
        seq_lens,
        bmm1_scale=bmm1_scale,
        bmm2_scale=bmm2_scale,
        window_left=window_left,
        out=out,
        sinks=sinks,
        kv_layout=kv_layout,
        count=count,
        o_scale=o_scale,
        mask=mask,
        kv_cache_sf=kv_cache_sf,
        q_cu_seq_lens=q_cu_seq_lens,
    )


def trtllm_batch_decode_with_kv_cache(
    query: Tensor,
    kv_cache: Tensor | tuple[Tensor, Tensor],
    workspace_buffer: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    max_seq_len: int,
    bmm1_scale: Scale = 1.0,
    bmm2_scale: Scale = 1.0,
    window_left: int = -1,
    out: Tensor | None = None,
    out_dtype: torch.dtype | str | None = None,
    o_sf_scale: float | None = None,
    o_sf_vec_size: int | None = None,
    sinks: Tensor | None = None,
    kv_layout: str = "HND",
    enable_pdl: bool | None = None,
    backend: str = "auto",
    q_len_per_req: int | None = 1,
    o_scale: float | None = 1.0,
    mask: Tensor | None = None,
    max_q_len: int | None = None,
    cum_seq_lens_q: Tensor | None = None,
    skip_softmax_threshold_scale_factor: float | None = None,
    kv_cache_sf: tuple[Tensor, Tensor] | None = None,
    uses_shared_paged_kv_idx: bool = True,
    lse: Tensor | None = None,
    return_lse: bool = False,
    bmm1_scale_log2: Tensor | None = None,
    multi_ctas_kv_counter_buffer: Tensor | None = None,
    enable_block_sparse_attention: bool = False,
    cp_world: int = 1,
    cp_rank: int = 0,
    causal_seqlens_kv_global: Tensor | None = None,
    bf16q_fp8kv_transform_mode: str | None = None,
    request_order: Tensor | None = None,
    request_order_plan: object = None,
    sparse_top_k: int = 0,
    length_aware_schedule: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Computes what the XQA function does, and also takes an fp8 `query` and skip-softmax.

    Its log-sum-exp is in base 2.

    The arguments that choose among FlashInfer's kernels, schedules and buffers cannot change a result.
    """
    require_scalars(
        uses_shared_paged_kv_idx=uses_shared_paged_kv_idx,
        return_lse=return_lse,
        enable_block_sparse_attention=enable_block_sparse_attention,
        cp_world=cp_world,
        cp_rank=cp_rank,
        sparse_top_k=sparse_top_k,
    )
    unsupported = {
        "NVFP4 output (out_dtype, o_sf_scale, o_sf_vec_size)": out_dtype == "nvfp4"
        or o_sf_scale is not None
        or o_sf_vec_size is not None,
        "an NVFP4 cache (kv_cache_sf) with this call's interleaved value scales": kv_cache_sf is not None,
        "uses_shared_paged_kv_idx=False": not uses_shared_paged_kv_idx,
        "enable_block_sparse_attention": enable_block_sparse_attention,
        "context parallelism (cp_world, cp_rank, causal_seqlens_kv_global)": (cp_world, cp_rank) != (1, 0)
        or causal_seqlens_kv_global is not None,
        "sparse_top_k": sparse_top_k,
    }
    for feature, asked in unsupported.items():
        if asked:
            raise InputError(f"{feature} is not supported")
    _require_tensors(query=query)
    _require_optional_tensors(out=out, lse=lse, cum_seq_lens_q=cum_seq_lens_q)
    if (max_q_len is None) != (cum_seq_lens_q is None):
        raise InputError("max_q_len and cum_seq_lens_q go together")
    count = (
        checks.integer("q_len_per_req", q_len_per_req)
        if max_q_len is None
        else checks.integer("max_q_len", max_q_len, 0)
    )
    out = _result(query, out, out_dtype)
    refuse_broadcast("out", out)
    o_scale = checks.real("o_scale", 1.0 if o_scale is None else o_scale, positive=True)
    o_scale_is_xqas = checks.choice("backend", backend, ("auto", "xqa", "trtllm-gen", "cake")) in ("auto", "xqa")
    if o_scale != 1 and out.dtype.itemsize > 1 and not o_scale_is_xqas:
        raise InputError(f"o_scale={o_scale!r} has no meaning with backend={backend!r}; multiply bmm2_scale by it")
    if bmm1_scale_log2 is not None:
        bmm1_scale = _scale("bmm1_scale_log2", bmm1_scale_log2, query) * math.log(2)
    if query.dtype == torch.float8_e4m3fn:  # exact in either type
        query = query.to(out.dtype if out.dtype.itemsize == 2 else torch.bfloat16)
    if lse is None and return_lse:
        lse = query.new_empty(query.shape[:2], dtype=torch.float32)
    if lse is not None and lse.shape != query.shape[:2]:
        raise InputError(f"lse has shape {list(lse.shape)}; it must be {list(query.shape[:2])}")
    converts = out.dtype in (torch.float16, torch.bfloat16) and out.dtype != query.dtype
    factor: Scale = 1.0
    if converts:  # the scaled result may lie outside the range of the query's type
        factor, bmm2_scale, o_scale = _times(_scale("bmm2_scale", bmm2_scale, query), o_scale), 1.0, 1.0
    skip = skip_softmax_threshold_scale_factor
    result = _decode(
        query,
        kv_cache,
        block_tables,
        seq_lens,
        bmm1_scale=bmm1_scale,
        bmm2_scale=bmm2_scale,
        window_left=window_left,
        out=None if converts else out,
        sinks=sinks,
        kv_layout=kv_layout,
        count=count,
        o_scale=o_scale,
        mask=mask,
        kv_cache_sf=None,
        q_cu_seq_lens=cum_seq_lens_q,
        skip_softmax=None if skip is None else checks.real("skip_softmax_threshold_scale_factor", skip) or None,
        lse=lse,
    )
    if converts:
        out.copy_(result.view(query.shape).float().mul_(factor))
    if lse is not None:
        lse.mul_(math.log2(math.e))
        if sinks is not None:  # a huge one overflows in base 2, and +inf would mark an empty row
            lse.clamp_(max=torch.finfo(torch.float32).max)
    return (out, lse) if return_lse and lse is not None else out


def _result(query: Tensor, out: Tensor | None, dtype: object) -> Tensor:
    allowed = (torch.float16, torch.bfloat16, torch.float8_e4m3fn) if out is None else (out.dtype,)
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype in allowed):
        raise InputError(f"out_dtype={dtype!r} must be {' or '.join(map(str, allowed))}")
    if out is not None and out.shape != query.shape:
        raise InputError(f"out has shape {list(out.shape)}; it must be {list(query.shape)}")
    return query.new_empty(query.shape, dtype=dtype) if out is None else out


def _decode(
    query: Tensor,
    kv_cache: Tensor | tuple[Tensor, Tensor],
    block_tables: Tensor,
    seq_lens: Tensor,
    *,
    bmm1_scale: Scale,
    bmm2_scale: Scale,
    window_left: int,
    out: Tensor | None,
    sinks: Tensor | None,
    kv_layout: str,
    count: int,
    o_scale: float | None,
    mask: Tensor | None,
    kv_cache_sf: Tensor | tuple[Tensor, Tensor] | None,
    q_cu_seq_lens: Tensor | None,
    skip_softmax: float | None = None,
    lse: Tensor | None = None,
) -> Tensor:
    k_cache, v_cache = _halves("kv_cache", kv_cache)
    _require_tensors(query=query, block_tables=block_tables, seq_lens=seq_lens)
    _require_optional_tensors(out=out, sinks=sinks, mask=mask, q_cu_seq_lens=q_cu_seq_lens)
    bmm1_scale, bmm2_scale = _scale("bmm1_scale", bmm1_scale, query), _scale("bmm2_scale", bmm2_scale, query)
    options: dict[str, Any] = {"scale": bmm1_scale}
    for cache in k_cache, v_cache:
        if (cache.dtype in _FOUR_BITS) != (kv_cache_sf is not None):
            raise InputError(f"kv_cache is {cache.dtype}; uint8 is NVFP4, and goes with kv_cache_sf in the XQA call")
    if kv_cache_sf is not None:
        k_cache, v_cache = k_cache.view(torch.uint8), v_cache.view(torch.uint8)
        options["k_block_scales"], options["v_block_scales"] = _halves("kv_cache_sf", kv_cache_sf)
        options["kv_dtype"] = "nvfp4"
    if query.ndim != 3:
        raise InputError(f"query has shape {list(query.shape)}; it must be [tokens, heads, head_size]")
    window = checks.integer("window_left", window_left, -checks.INT_MAX, checks.INT_MAX - 1) + 1
    o_scale = checks.real("o_scale", 1.0 if o_scale is None else o_scale, positive=True)
    seq_lens, q_offsets = _signed(seq_lens), None if q_cu_seq_lens is None else _signed(q_cu_seq_lens)
    flat_shape = query.shape
    if q_offsets is None and count > 1:
        if len(query) % count:
            raise InputError(f"query has {len(query)} tokens, which is no multiple of q_len_per_req={count}")
        query = query.unflatten(0, (-1, count))
    if out is not None and out.shape not in (flat_shape, query.shape):
        raise InputError(f"out has shape {list(out.shape)}; it must be {list(flat_shape)}")
    draft_mask = None if mask is None or count <= 1 else _mask_words(mask, query, count)

    v_scale, quantized = _times(bmm2_scale, o_scale), k_cache.dtype.itemsize == 1
    if out is not None and out.dtype.itemsize == 1:
        if not quantized:
            raise InputError(f"out has type {out.dtype}, which needs an 8-bit kv_cache, not {k_cache.dtype}")
        options["out_scale"] = o_scale
    if quantized:
        options["v_scale"] = v_scale
    if isinstance(bmm1_scale, Tensor) and quantized:
        options |= {"scale": 1.0, "k_scale": bmm1_scale}
    elif isinstance(bmm1_scale, Tensor):
        options |= {"scale": 1.0, "variant": _SCALED_LOGITS, "variant_args": (bmm1_scale,)}

    result = decode_attention(
        query,
        k_cache,
        v_cache,
        seq_lens,
        page_table=block_tables,
        kv_layout=kv_layout,
        window=window if window > 0 else None,
        sinks=None if sinks is None else sinks.reshape(-1),
        q_offsets=q_offsets,
        max_q_len=None if q_offsets is None else count,
        draft_mask=draft_mask,
        draft_positions="index",
        out=None if out is None else out.view(query.shape),
        lse=None if lse is None else lse.view(query.shape[:-1]),
        skip_softmax=skip_softmax,
        **options,
    )
    if not quantized and (isinstance(v_scale, Tensor) or v_scale != 1):
        result.mul_(v_scale)
    return result if out is None else out


def _halves(name: str, both: Tensor | tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    if isinstance(both, tuple | list) and len(both) == 2:
        _require_tensors(**{f"{name}[0]": both[0], f"{name}[1]": both[1]})
        return both[0], both[1]
    if not isinstance(both, Tensor) or both.ndim != 5 or both.shape[1] not in (1, 2):
        raise InputError(f"{name} must be a pair of tensors, or one of five axes whose second has size 1 or 2")
    return both[:, 0], both[:, -1]


def _require_tensors(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            raise InputError(f"{name} must be a torch.Tensor, not {type(value).__name__}")


def _require_optional_tensors(**arguments: Any) -> None:
    _require_tensors(**{name: value for name, value in arguments.items() if value is not None})


def _scale(name: str, value: Any, query: Tensor) -> Scale:
    if not isinstance(value, Tensor):
        return checks.real(name, value)
    if (value.dtype, value.numel(), value.device) != (torch.float32, 1, query.device):
        given = f"{value.dtype} {list(value.shape)} on {value.device}"
        raise InputError(f"{name} is {given}; it must be a float, or one float32 value on {query.device}")
    return value.reshape(())


def _signed(counts: Tensor) -> Tensor:
    return counts.view(torch.int32) if counts.dtype == torch.uint32 else counts


def _times(scale: Scale, factor: float) -> Scale:
    return scale if factor == 1 else scale * factor  # a product of tensors is a launch


def _mask_words(mask: Tensor, query: Tensor, count: int) -> Tensor:
    """FlashInfer's pairs of 16-bit words are our 32-bit ones."""
    shape = (*query.shape[:-2], -(-count // 32) * 2)
    if mask.dtype not in (torch.uint16, torch.int16) or mask.numel() != math.prod(shape):
        raise InputError(f"mask is {mask.dtype} {list(mask.shape)}; it must be torch.uint16 {list(shape)}")
    words = mask.reshape(shape).contiguous()
    return (words.clone() if words.storage_offset() % 2 else words).view(torch.int32)
