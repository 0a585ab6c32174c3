"""The calls that take q, k and v, or k and v, stacked in one tensor. Our kernels read the parts in place.

The arguments after those named here are the ones of the unpacked call, in its order.
"""

from typing import Any

from torch import Tensor

from xqajit.errors import InputError
from xqajit.integrations.flash_attn.arguments import require_tensors
from xqajit.integrations.flash_attn.attend import Result
from xqajit.integrations.flash_attn.calls import flash_attn_func, flash_attn_varlen_func
from xqajit.ops import checks


def flash_attn_qkvpacked_func(qkv: Tensor, *options: Any, num_heads_q: int | None = None, **keywords: Any) -> Result:
    """Attends within `qkv [B, S, 3, H, D]`, or with `num_heads_q` within `qkv [B, S, Hq + 2·Hkv, D]`."""
    if num_heads_q is None:
        q, k, v = _parts("qkv", qkv, 5, 3)
    else:
        require_tensors(4, qkv=qkv)
        kv_heads, odd = divmod(qkv.shape[2] - checks.integer("num_heads_q", num_heads_q), 2)
        if kv_heads < 1 or odd:
            raise InputError(f"qkv has {qkv.shape[2]} heads; num_heads_q={num_heads_q} must leave as many for k as v")
        q, k, v = qkv.split([num_heads_q, kv_heads, kv_heads], 2)
    return flash_attn_func(q, k, v, *options, **keywords)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *options: Any, **keywords: Any) -> Result:
    """Attends to `kv [B, Skv, 2, Hkv, D]`."""
    k, v = _parts("kv", kv, 5, 2)
    return flash_attn_func(q, k, v, *options, **keywords)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int | Tensor, *options: Any, **keywords: Any
) -> Result:
    """Attends within each sequence of `qkv [total, 3, H, D]`."""
    q, k, v = _parts("qkv", qkv, 4, 3)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *options, **keywords)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *options: Any, **keywords: Any) -> Result:
    """Attends to each sequence of `kv [total, 2, Hkv, D]`."""
    k, v = _parts("kv", kv, 4, 2)
    return flash_attn_varlen_func(q, k, v, *options, **keywords)


def _parts(name: str, stacked: Tensor, axes: int, count: int) -> tuple[Tensor, ...]:
    require_tensors(axes, **{name: stacked})
    if stacked.shape[-3] != count:
        raise InputError(f"{name} has shape {list(stacked.shape)}; the axis before the heads must have size {count}")
    return stacked.unbind(-3)
