"""One of FlashInfer's calls as one of `decode_attention`."""

import math
from typing import Any

import torch
from torch import Tensor

from xqajit import Variant, decode_attention
from xqajit.errors import InputError
from xqajit.ops import checks

Scale = float | Tensor
_FOUR_BITS = (torch.uint8, torch.float4_e2m1fn_x2)
# Only an 8-bit cache has a scale that the kernel reads from the device. In q, one could overflow and would be rounded.
_SCALED_LOGITS = Variant(score=lambda score, b, h, q, k, scale: score * scale)


def attend(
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
    q_cu_seq_lens: Tensor | None,
    mask: Tensor | None = None,
    kv_cache_sf: Tensor | tuple[Tensor, Tensor] | None = None,
    skip_softmax: float | None = None,
    lse: Tensor | None = None,
    causal: bool = True,
) -> Tensor:
    k_cache, v_cache = halves("kv_cache", kv_cache)
    require_tensors(query=query, block_tables=block_tables, seq_lens=seq_lens)
    require_optional_tensors(out=out, sinks=sinks, mask=mask, q_cu_seq_lens=q_cu_seq_lens)
    bmm1_scale, bmm2_scale = (
        checked_scale("bmm1_scale", bmm1_scale, query),
        checked_scale("bmm2_scale", bmm2_scale, query),
    )
    options: dict[str, Any] = {"scale": bmm1_scale}
    for cache in k_cache, v_cache:
        if (cache.dtype in _FOUR_BITS) != (kv_cache_sf is not None):
            raise InputError(f"kv_cache is {cache.dtype}; uint8 is NVFP4, and goes with kv_cache_sf")
    if kv_cache_sf is not None:
        k_cache, v_cache = k_cache.view(torch.uint8), v_cache.view(torch.uint8)
        options["k_block_scales"], options["v_block_scales"] = halves("kv_cache_sf", kv_cache_sf)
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

    v_scale, quantized = times(bmm2_scale, o_scale), k_cache.dtype.itemsize == 1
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
        causal=causal,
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


def halves(name: str, both: Tensor | tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    if isinstance(both, tuple | list) and len(both) == 2:
        require_tensors(**{f"{name}[0]": both[0], f"{name}[1]": both[1]})
        return both[0], both[1]
    if not isinstance(both, Tensor) or both.ndim != 5 or both.shape[1] not in (1, 2):
        raise InputError(f"{name} must be a pair of tensors, or one of five axes whose second has size 1 or 2")
    return both[:, 0], both[:, -1]


def require_tensors(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            raise InputError(f"{name} must be a torch.Tensor, not {type(value).__name__}")


def require_optional_tensors(**arguments: Any) -> None:
    require_tensors(**{name: value for name, value in arguments.items() if value is not None})


def checked_scale(name: str, value: Any, query: Tensor) -> Scale:
    if not isinstance(value, Tensor):
        return checks.real(name, value)
    if (value.dtype, value.numel(), value.device) != (torch.float32, 1, query.device):
        given = f"{value.dtype} {list(value.shape)} on {value.device}"
        raise InputError(f"{name} is {given}; it must be a float, or one float32 value on {query.device}")
    return value.reshape(())


def _signed(counts: Tensor) -> Tensor:
    return counts.view(torch.int32) if counts.dtype == torch.uint32 else counts


def times(scale: Scale, factor: float) -> Scale:
    return scale if factor == 1 else scale * factor  # a product of tensors is a launch


def _mask_words(mask: Tensor, query: Tensor, count: int) -> Tensor:
    """FlashInfer's pairs of 16-bit words are our 32-bit ones."""
    shape = (*query.shape[:-2], -(-count // 32) * 2)
    if mask.dtype not in (torch.uint16, torch.int16) or mask.numel() != math.prod(shape):
        hint = ", as from xqajit.pack_mask(mask).view(torch.uint16)" * (mask.dtype == torch.bool)
        raise InputError(f"mask is {mask.dtype} {list(mask.shape)}; it must be torch.uint16 {list(shape)}{hint}")
    words = mask.reshape(shape).contiguous()
    return (words.clone() if words.storage_offset() % 2 else words).view(torch.int32)
