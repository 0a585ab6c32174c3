"""The calls that FlashInfer names after TensorRT-LLM's kernels."""

import math
from typing import Any

import torch
from torch import Tensor

from xqajit.errors import InputError
from xqajit.integrations.flashinfer.attend import (
    Scale,
    attend,
    checked_scale,
    halves,
    require_optional_tensors,
    require_tensors,
    times,
)
from xqajit.integrations.stand_in_checks import refuse_broadcast, require_scalars
from xqajit.jit.arch import Arch
from xqajit.jit.engine import default_engine
from xqajit.ops import checks

_OWN_KERNELS = ("trtllm-gen", "cake")  # The other backends end in the XQA call.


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
        enable_block_sparse_attention=enable_block_sparse_attention,
        cp_world=cp_world,
        cp_rank=cp_rank,
        sparse_top_k=sparse_top_k,
    )
    require_tensors(query=query)
    checks.choice("backend", backend, ("auto", "xqa", *_OWN_KERNELS))
    _refuse_unsupported(out_dtype, o_sf_scale, o_sf_vec_size, uses_shared_paged_kv_idx, kv_cache_sf, backend, query)
    _refuse(
        {
            "enable_block_sparse_attention": enable_block_sparse_attention,
            "context parallelism (cp_world, cp_rank, causal_seqlens_kv_global)": (cp_world, cp_rank) != (1, 0)
            or causal_seqlens_kv_global is not None,
            "sparse_top_k": sparse_top_k,
        }
    )
    if (max_q_len is None) != (cum_seq_lens_q is None):
        raise InputError("max_q_len and cum_seq_lens_q go together")
    require_optional_tensors(cum_seq_lens_q=cum_seq_lens_q)
    count = (
        checks.integer("q_len_per_req", q_len_per_req)
        if max_q_len is None
        else checks.integer("max_q_len", max_q_len, 0)
    )
    out = _result(query, out, out_dtype)
    o_scale = checks.real("o_scale", 1.0 if o_scale is None else o_scale, positive=True)
    if o_scale != 1 and out.dtype.itemsize > 1 and backend in _OWN_KERNELS:
        raise InputError(f"o_scale={o_scale!r} has no meaning with backend={backend!r}; multiply bmm2_scale by it")
    if bmm1_scale_log2 is not None:
        bmm1_scale = checked_scale("bmm1_scale_log2", bmm1_scale_log2, query) * math.log(2)
    return _attend(
        query,
        kv_cache,
        block_tables,
        seq_lens,
        out=out,
        lse=lse,
        return_lse=return_lse,
        bmm1_scale=bmm1_scale,
        bmm2_scale=bmm2_scale,
        o_scale=o_scale,
        sinks=sinks,
        skip=skip_softmax_threshold_scale_factor,
        window_left=window_left,
        kv_layout=kv_layout,
        count=count,
        mask=mask,
        kv_cache_sf=kv_cache_sf,
        q_cu_seq_lens=cum_seq_lens_q,
    )


def trtllm_batch_context_with_kv_cache(
    query: Tensor,
    kv_cache: Tensor | tuple[Tensor, Tensor],
    workspace_buffer: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    max_q_len: int,
    max_kv_len: int,
    bmm1_scale: Scale,
    bmm2_scale: Scale,
    batch_size: int,
    cum_seq_lens_q: Tensor,
    cum_seq_lens_kv: Tensor,
    window_left: int = -1,
    out: Tensor | None = None,
    out_dtype: torch.dtype | str | None = None,
    o_sf_scale: float | None = None,
    o_sf_vec_size: int | None = None,
    kv_layout: str = "HND",
    enable_pdl: bool | None = None,
    sinks: Tensor | None = None,
    kv_cache_sf: Tensor | tuple[Tensor, Tensor] | None = None,
    skip_softmax_threshold_scale_factor: float | None = None,
    uses_shared_paged_kv_idx: bool = True,
    causal: bool = True,
    lse: Tensor | None = None,
    return_lse: bool = False,
    multi_ctas_kv_counter_buffer: Tensor | None = None,
    use_fp16_softmax: bool | None = None,
    uses_spcompress: bool | None = None,
    backend: str = "trtllm-gen",
) -> Tensor | tuple[Tensor, Tensor]:
    """Computes the prefill of the first `batch_size` requests, with the meanings of the decode function.

    `seq_lens` gives the keys' lengths, so `cum_seq_lens_kv` and `max_kv_len` are not read.
    """
    require_scalars(causal=causal)
    require_tensors(query=query, block_tables=block_tables, seq_lens=seq_lens, cum_seq_lens_q=cum_seq_lens_q)
    checks.choice("backend", backend, _OWN_KERNELS)
    _refuse_unsupported(out_dtype, o_sf_scale, o_sf_vec_size, uses_shared_paged_kv_idx, kv_cache_sf, backend, query)
    _refuse(
        {
            "window_left with causal=False": not causal
            and checks.integer("window_left", window_left, -checks.INT_MAX) >= 0
        }
    )
    batch = checks.integer("batch_size", batch_size, 0, seq_lens.numel())
    if batch < seq_lens.numel():
        block_tables, seq_lens, cum_seq_lens_q = block_tables[:batch], seq_lens[:batch], cum_seq_lens_q[: batch + 1]
    return _attend(
        query,
        kv_cache,
        block_tables,
        seq_lens,
        out=_result(query, out, out_dtype),
        lse=lse,
        return_lse=return_lse,
        bmm1_scale=bmm1_scale,
        bmm2_scale=bmm2_scale,
        sinks=sinks,
        skip=skip_softmax_threshold_scale_factor,
        window_left=window_left,
        kv_layout=kv_layout,
        count=checks.integer("max_q_len", max_q_len, 0),
        q_cu_seq_lens=cum_seq_lens_q,
        causal=bool(causal),
    )


def _refuse_unsupported(
    out_dtype: object,
    o_sf_scale: object,
    o_sf_vec_size: object,
    shares_table: bool,
    kv_cache_sf: object,
    backend: str,
    query: Tensor,
) -> None:
    """Refuses what both calls take and we lack."""
    require_scalars(uses_shared_paged_kv_idx=shares_table)
    if kv_cache_sf is not None and _interleaves_scales(backend, query):
        raise InputError(
            f"kv_cache_sf is not supported with backend={backend!r} on this GPU, where it holds the values' scales "
            "interleaved; store them like the keys' and pass backend='xqa' to the decode call, or call decode_attention"
        )
    packs_out = out_dtype == "nvfp4" or o_sf_scale is not None or o_sf_vec_size is not None
    _refuse(
        {
            "NVFP4 output (out_dtype, o_sf_scale, o_sf_vec_size)": packs_out,
            "uses_shared_paged_kv_idx=False": not shares_table,
        }
    )


def _refuse(features: dict[str, object]) -> None:
    for feature, asked in features.items():
        if asked:
            raise InputError(f"{feature} is not supported")


def _interleaves_scales(backend: str, query: Tensor) -> bool:
    """FlashInfer's "auto" means trtllm-gen on sm_100 and its family, and XQA on every other GPU."""
    if backend != "auto":
        return backend in _OWN_KERNELS
    if query.is_cuda:
        return torch.cuda.get_device_capability(query.device)[0] == 10
    return Arch.parse(default_engine().emulator.arch).number // 10 == 10


def _attend(
    query: Tensor,
    kv_cache: Tensor | tuple[Tensor, Tensor],
    *tables: Tensor,
    out: Tensor,
    lse: Tensor | None,
    return_lse: bool,
    bmm2_scale: Scale,
    sinks: Tensor | None,
    skip: float | None,
    o_scale: float = 1.0,
    **options: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    """Adds to the XQA call the other types of queries and results, and a log-sum-exp in base 2."""
    require_scalars(return_lse=return_lse)
    require_optional_tensors(lse=lse)
    if query.dtype == torch.float8_e4m3fn and halves("kv_cache", kv_cache)[0].dtype != query.dtype:
        query = query.to(out.dtype if out.dtype.itemsize == 2 else torch.bfloat16)  # It is exact in either type.
    if lse is None and return_lse:
        lse = query.new_empty(query.shape[:2], dtype=torch.float32)
    if lse is not None and lse.shape != query.shape[:2]:
        raise InputError(f"lse has shape {list(lse.shape)}; it must be {list(query.shape[:2])}")
    converts = {out.dtype, query.dtype} == {torch.float16, torch.bfloat16}
    factor: Scale = 1.0
    if converts:  # the scaled result may lie outside the range of the query's type
        factor, bmm2_scale, o_scale = times(checked_scale("bmm2_scale", bmm2_scale, query), o_scale), 1.0, 1.0
    result = attend(
        query,
        kv_cache,
        *tables,
        bmm2_scale=bmm2_scale,
        out=None if converts else out,
        sinks=sinks,
        o_scale=o_scale,
        skip_softmax=None if skip is None else checks.real("skip_softmax_threshold_scale_factor", skip) or None,
        lse=lse,
        **options,
    )
    if converts:
        out.copy_(result.view(query.shape).float().mul_(factor))
    if lse is not None:
        lse.mul_(math.log2(math.e))
        if sinks is not None:  # a huge one overflows in base 2, and +inf would mark an empty row
            lse.clamp_(max=torch.finfo(torch.float32).max)
    return (out, lse) if return_lse and lse is not None else out


def _result(query: Tensor, out: Tensor | None, dtype: object) -> Tensor:
    require_optional_tensors(out=out)
    allowed = (torch.float16, torch.bfloat16, torch.float8_e4m3fn) if out is None else (out.dtype,)
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype in allowed):
        raise InputError(f"out_dtype={dtype!r} must be {' or '.join(map(str, allowed))}")
    if out is not None and out.shape != query.shape:
        raise InputError(f"out has shape {list(out.shape)}; it must be {list(query.shape)}")
    if out is None:
        return query.new_empty(query.shape, dtype=dtype)
    refuse_broadcast("out", out)
    return out
