"""FlashMLA's decode and sparse prefill calls on our kernels, so that switching is a change of import."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

import xqajit
from xqajit.errors import InputError
from xqajit.integrations.stand_in_checks import as_tokens, require_scalars
from xqajit.ops import checks
from xqajit.ops.cache_formats import RECORD_BYTES, RECORDS

_LOWEST = torch.finfo(torch.float32).min  # for a sink, so that an empty row subtracts no infinity from its own
_SHARPENING = 2**14  # The log-sum-exp of logits that are so much larger is almost their largest.


class FlashMLASchedMeta:
    """Callers only hand it back. Our kernels divide their work on the device."""


def get_mla_metadata(*_arguments: object, **_keywords: object) -> tuple[FlashMLASchedMeta, None]:
    return FlashMLASchedMeta(), None


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: object,
    num_splits: object = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Computes MLA decode as FlashMLA does.

    Returns `out [B, S, H, head_dim_v]` and `lse [B, H, S]`, which leaves the sink out and is +inf for an empty row.

    With `indices [B, S, K]`, which are slots, it has no use for `block_table` and `cache_seqlens`.
    """
    extras = {
        "extra_k_cache": extra_k_cache,
        "extra_indices_in_kvcache": extra_indices_in_kvcache,
        "extra_topk_length": extra_topk_length,
    }
    for name, value in extras.items():
        if value is not None:
            raise InputError(f"{name} is not supported: it is for DeepSeek V4's extra cache")
    require_scalars(is_fp8_kvcache=is_fp8_kvcache)
    batch, count, heads, size = _shaped("q", q, ("batch", "tokens", "heads", "size")).shape
    _check_sink(attn_sink, q)
    if out is not None:
        _shaped("out", out, (batch, count, heads, head_dim_v))
    common = _cache(k_cache, size, is_fp8_kvcache)
    common.update(v_size=head_dim_v, return_lse=True, scale=size**-0.5 if softmax_scale is None else softmax_scale)
    if indices is None:
        if topk_length is not None:
            raise InputError("topk_length has no meaning without indices")
        table = _shaped("block_table", block_table, (batch, "pages"))
        lengths = _shaped("cache_seqlens", cache_seqlens, (batch,))
        result, lse = xqajit.mla_decode(
            q, seq_lens=lengths, page_table=table, causal=causal, fewer_keys=True, out=out, **common
        )
    elif causal:
        raise InputError("causal cannot go with indices: a token attends to exactly its own")
    else:
        result, lse = _sparse(q, indices, topk_length, out, common)
    _add_sink(result, lse, attn_sink)
    by_head = lse.new_empty((batch, heads, count))
    return result, torch.nan_to_num(lse.transpose(1, 2), math.nan, math.inf, math.inf, out=by_head)


def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = 512,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    out: Tensor | None = None,
    *,
    return_max_logits: bool = True,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Computes sparse MLA prefill as FlashMLA does: `q [T, H, D]` attends to `indices [T, 1, K]` of `kv [N, 1, D]`.

    Returns `out [T, H, d_v]`, each row's largest logit, and `lse [T, H]` as `flash_mla_with_kvcache` defines it.
    The largest logits cost a second launch, which `return_max_logits=False` saves. They are None then.
    """
    require_scalars(return_max_logits=return_max_logits)
    tokens, _, size = _shaped("q", q, ("tokens", "heads", "size")).shape
    _check_sink(attn_sink, q)
    if _shaped("kv", kv, ("keys", 1, size)).dtype != q.dtype:
        raise InputError(f"kv has type {kv.dtype}, and q {q.dtype}; they must be the same")
    if topk_length is not None:
        _shaped("topk_length", topk_length, (tokens,))
    # Every negative index is a gap here, and the lowest int32 is bad data to our kernel.
    slots = _shaped("indices", indices, (tokens, 1, "topk")).clamp(min=-1)
    attend = partial(xqajit.sparse_mla, q, kv, slots, v_size=d_v, slot_counts=topk_length, return_lse=True)
    largest = None
    if return_max_logits:  # first, since `out` may be q
        largest = attend(scale=checks.real("sm_scale", sm_scale) * _SHARPENING)[1].div_(_SHARPENING)
    result, lse = attend(scale=sm_scale, out=out)
    _add_sink(result, lse, attn_sink)
    return result, largest, lse.nan_to_num_(math.nan, math.inf, math.inf)


def _check_sink(sink: Tensor | None, q: Tensor) -> None:
    if sink is not None and _shaped("attn_sink", sink, (q.shape[-2],)).device != q.device:
        raise InputError(f"attn_sink is on {sink.device}, and q on {q.device}")


def _add_sink(result: Tensor, lse: Tensor, sink: Tensor | None) -> None:
    """It comes after the kernel, whose log-sum-exp would hold it."""
    if sink is not None:
        result.mul_((lse - sink.float().clamp(min=_LOWEST)).sigmoid_().unsqueeze(-1))


def _sparse(
    q: Tensor, indices: Tensor, topk_length: Tensor | None, out: Tensor | None, common: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    leading = q.shape[:2]
    slots = _shaped("indices", indices, (*leading, "topk")).flatten(0, 1)
    if topk_length is not None:
        if _shaped("topk_length", topk_length, leading[:1]).dtype != torch.int32:
            raise InputError(f"topk_length has type {topk_length.dtype}; it must be torch.int32")
        common["slot_counts"] = topk_length[:, None].expand(leading).contiguous().flatten()
    rows = None if out is None else as_tokens(out, "indices")
    result, lse = (x.unflatten(0, leading) for x in xqajit.sparse_mla(q.flatten(0, 1), slots=slots, out=rows, **common))
    return result if out is None else out, lse


def _cache(k_cache: Tensor, size: int, is_fp8: bool) -> dict[str, Any]:
    cache = _shaped("k_cache", k_cache, ("pages", "page_size", 1, "size"))[:, :, 0]
    if (cache.dtype.itemsize == 1) != bool(is_fp8):
        raise InputError(f"is_fp8_kvcache={is_fp8!r} contradicts k_cache, which is {cache.dtype}")
    if not is_fp8:
        return {"kv_cache": cache}
    if cache.shape[-1] != RECORD_BYTES:
        raise InputError(
            f"k_cache has {cache.shape[-1]} bytes for each key; is_fp8_kvcache needs the {RECORD_BYTES} of {RECORDS}. "
            + ("mla_decode takes plain fp8." if cache.shape[-1] == size else "V4's packed formats are not supported.")
        )
    return {"kv_cache": cache.view(torch.uint8), "kv_dtype": RECORDS}


def _shaped(name: str, value: object, shape: tuple[int | str, ...]) -> Tensor:
    """Checks a tensor's shape. A string names an axis of any size."""
    if not isinstance(value, Tensor):
        raise InputError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
    if value.ndim != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(shape, value.shape, strict=True)):
        raise InputError(f"{name} has shape {list(value.shape)}; it must be [{', '.join(map(str, shape))}]")
    return value
