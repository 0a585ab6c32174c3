"""One of FlashAttention's calls as one of `decode_attention`."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import xqajit
from xqajit.errors import InputError
from xqajit.integrations.flash_attn import latent
from xqajit.integrations.flash_attn.arguments import (
    Options,
    Tokens,
    dense_rows,
    refuse_gradients,
    require_device,
    typed,
)
from xqajit.integrations.flash_attn.cache import Keys, before_copying, in_native_pages
from xqajit.integrations.stand_in_checks import refuse_broadcast
from xqajit.ops import checks

Result = Tensor | tuple[Tensor, ...]


def attend(queries: Tokens, keys: Keys, options: Options, **new: Any) -> Result:
    """Runs the attention call. `new` has the arguments with which the kernel stores and rotates new tokens."""
    q, qv, out = dense_rows(queries.x), options.qv, options.out
    refuse_gradients(q=q, k=keys.k, v=keys.v, qv=qv, s_aux=options.sinks)
    if q.shape[-1] != keys.k.shape[-1] or not q.shape[-1]:
        raise InputError(f"q has heads of size {q.shape[-1]}, and k of size {keys.k.shape[-1]}")
    dtype = q.dtype if q.dtype.itemsize > 1 else torch.bfloat16 if out is None else out.dtype
    shape = (*q.shape[:-1], keys.v.shape[-1])
    if out is None:
        out = q.new_empty(shape, dtype=dtype)
    elif out.shape != shape or out.dtype != dtype or dtype not in (torch.float16, torch.bfloat16):
        raise InputError(f"out is {out.dtype} {list(out.shape)}; it must be {list(shape)}, in q's 16-bit type")
    if q.dtype.itemsize == 1 and not q.dtype == typed(keys.k).dtype == torch.float8_e4m3fn:
        q = q.to(dtype)  # It is exact in either type.
    scales = _descales(q, keys.k, options, is_scaled=queries.x.dtype.itemsize == 1)
    lse = q.new_empty((*q.shape[:-3], q.shape[-2], q.shape[-3]), dtype=torch.float32) if options.results > 1 else None
    size = q.shape[-1] + (shape[-1] if options.scale_counts_qv else 0)
    common: dict[str, Any] = {
        "scale": size**-0.5 if options.scale is None else options.scale,
        "q_offsets": queries.offsets,
        "max_q_len": queries.most,
        "lse": None if lse is None else lse.transpose(-1, -2),
        "batch_invariant": options.unsplit and "tokens",
        "engine": options.engine,
        "softcap": options.softcap,
        **_reach(options),
    }
    if qv is not None:
        keys = latent.joined(q, qv, keys)
    if qv is not None and latent.needs_mla(keys):
        latent.attend(q, dense_rows(qv), keys, options, out, **common)
    else:
        q = q if qv is None else torch.cat([qv, q], -1)
        _decode(q, keys, out, new, common | scales | {"sinks": options.sinks, "alibi_slopes": options.alibi_slopes})
    if lse is None:
        return out
    return (out, lse) if options.results == 2 else (out, lse, out.new_empty(0))  # Without dropout, its mask is empty.


def _decode(q: Tensor, keys: Keys, out: Tensor, new: dict[str, Any], options: dict[str, Any]) -> None:
    whole = out
    if q.shape[-1] % 8 or out.shape[-1] % 8:  # FlashAttention 2 pads copies too
        refuse_broadcast("out", out)
        keys = before_copying(keys)
        q, k, v, whole = (pad(x, (0, -x.shape[-1] % 8)) for x in (q, keys.k, keys.v, out))
        keys = replace(keys, k=k, v=v)
    keys = in_native_pages(keys)
    layout: dict[str, Any] = {"page_table": keys.table, "kv_offsets": keys.offsets, "fewer_keys": not new}
    xqajit.decode_attention(q, keys.k, keys.v, keys.lengths, out=whole, **layout, **new, **options)
    if whole is not out:
        out.copy_(whole[..., : out.shape[-1]])


def _reach(options: Options) -> dict[str, Any]:
    """Our queries have positions only with causal=True, so a band that is open to the right looks ahead for ever."""
    if not options.is_local and options.alibi_slopes is None:
        return {"causal": False}
    return {
        "window": None if options.left is None else options.left + 1,
        "lookahead": checks.INT_MAX if options.right is None else options.right or None,
        "chunk": options.chunk,
    }


def _descales(q: Tensor, k: Tensor, options: Options, *, is_scaled: bool) -> dict[str, Any]:
    """A descale belongs to fp8 data. vLLM passes them with 16-bit data too, where FlashAttention applies none."""
    if k.dtype.itemsize > 1:
        if is_scaled:
            raise InputError(f"an 8-bit q needs 8-bit keys, not {k.dtype}")
        return {}
    k_scale, q_scale = options.k_descale, options.q_descale if is_scaled else None
    if q_scale is not None and k_scale is not None:
        if q_scale.shape != k_scale.shape:
            raise InputError(f"q_descale has shape {list(q_scale.shape)}, and k_descale {list(k_scale.shape)}")
        if {q_scale.dtype, k_scale.dtype} != {torch.float32}:
            raise InputError(f"q_descale is {q_scale.dtype} and k_descale {k_scale.dtype}; both must be torch.float32")
        require_device(q, q_descale=q_scale, k_descale=k_scale)
        if q.dtype.itemsize == 1 and q_scale.numel() and not any(q_scale.stride()):  # Servers expand one value.
            return {"q_scale": q_scale.as_strided((1,), (1,)), "k_scale": k_scale, "v_scale": options.v_descale}
        k_scale = k_scale * q_scale
    return {"k_scale": q_scale if k_scale is None else k_scale, "v_scale": options.v_descale}
