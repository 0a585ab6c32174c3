"""FlashAttention's rotary tables, which our kernels read as they are."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

import xqajit
from xqajit.errors import InputError
from xqajit.integrations.flash_attn.arguments import Tokens, dense_rows, require_tensors, typed
from xqajit.integrations.stand_in_checks import require_scalars


@dataclass(frozen=True)
class Rotation:
    tables: xqajit.RopeTables
    starts: Tensor  # each sequence's first new position

    @classmethod
    def of(cls, cos: Tensor, sin: Any, interleaved: bool, starts: Tensor, size: int) -> Self:
        require_tensors(2, rotary_cos=cos, rotary_sin=sin)
        require_scalars(rotary_interleaved=interleaved)
        if cos.shape != sin.shape or cos.dtype != sin.dtype or not cos.numel():
            given = " and ".join(f"{x.dtype} {list(x.shape)}" for x in (cos, sin))
            raise InputError(f"rotary_cos and rotary_sin are {given}; both must be [positions, pairs], of one type")
        if 2 * cos.shape[1] > size:
            raise InputError(f"rotary_cos has {cos.shape[1]} pairs, and a head only {size} elements")
        if cos.dtype.itemsize not in (2, 4):  # FlashAttention 3 takes fp8 tables beside fp8 tokens.
            cos, sin = typed(cos).float(), typed(sin).float()
        return cls(xqajit.RopeTables(dense_rows(cos), dense_rows(sin), "gptj" if interleaved else "neox"), starts)

    def positions(self, tokens: Tokens, *, advancing: bool = True) -> Tensor:
        """Unless `advancing`, all of a sequence's tokens take its first position."""
        if tokens.offsets is not None:
            owners, indices = tokens.places()
            return self.starts[owners] + indices * advancing
        count, starts = tokens.x.shape[1], self.starts[:, None]
        return (
            starts + torch.arange(count, device=starts.device) if advancing and count > 1 else starts.expand(-1, count)
        )

    def __call__(self, tokens: Tokens, engine: "xqajit.Engine", *, advancing: bool = True) -> Tokens:
        """Returns rotated copies, for a call whose attention kernel cannot rotate them itself."""
        x = tokens.x
        if not x.is_floating_point():
            raise InputError(f"rotary_cos cannot rotate tokens of {x.dtype}; rotate them before you quantize")
        wide = dense_rows(x.float() if x.dtype.itemsize == 1 else x).flatten(0, -3)
        positions = self.positions(tokens, advancing=advancing).flatten().contiguous()
        size = x.shape[-1]
        wide = pad(wide, (0, -size % 8)) if size % 8 else wide
        turned = xqajit.apply_rope(wide, positions, self.tables, engine=engine)[..., :size].view(x.shape)
        if x.dtype.itemsize == 1:  # torch's conversion to fp8 need not saturate
            turned = turned.clamp_(torch.finfo(x.dtype).min, torch.finfo(x.dtype).max).to(x.dtype)
        return replace(tokens, x=turned)
