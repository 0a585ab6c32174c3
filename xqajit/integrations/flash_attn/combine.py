"""FlashAttention 3's call that joins results over disjoint keys."""

import torch
from torch import Tensor

import xqajit
from xqajit.errors import InputError
from xqajit.integrations.flash_attn.arguments import refuse_gradients, require_device, require_tensors
from xqajit.integrations.stand_in_checks import refuse_broadcast


def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    *,
    engine: "xqajit.Engine | None" = None,
) -> tuple[Tensor, Tensor]:
    """Joins `out_partial [splits, B, S, H, D]` by `lse_partial [splits, B, S, H]`, and returns `(out, lse)`."""
    require_tensors(5, out_partial=out_partial)
    require_tensors(4, lse_partial=lse_partial)
    refuse_gradients(out_partial=out_partial, lse_partial=lse_partial)
    if out is None:
        out = out_partial.new_empty(out_partial.shape[1:], dtype=out_dtype)
    require_tensors(4, out=out)
    require_device(out_partial, out=out)
    refuse_broadcast("out", out)
    if out.shape != out_partial.shape[1:] or out_dtype not in (None, out.dtype) or not out.is_floating_point():
        wanted = f"{out_dtype or 'floats'} {list(out_partial.shape[1:])}"
        raise InputError(f"out is {out.dtype} {list(out.shape)}; it must be {wanted}")
    converts = out.dtype != out_partial.dtype
    merged, lse = xqajit.merge_states(
        out_partial.unbind(), lse_partial.unbind(), None if converts else out, engine=engine
    )
    return out.copy_(merged) if converts else out, lse
