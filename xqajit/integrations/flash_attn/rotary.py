"""Rotation by a caller's tables. They may hold any angles and live on the device, so no `Rope` can stand for them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from xqajit.errors import InputError
from xqajit.integrations.flash_attn.arguments import Tokens, require_tensors
from xqajit.integrations.stand_in_checks import require_scalars


@dataclass(frozen=True)
class Tables:
    cos: Tensor
    sin: Tensor
    interleaved: bool
    starts: Tensor  # each sequence's first new position

    @classmethod
    def of(cls, cos: Tensor, sin: Any, interleaved: bool, starts: Tensor) -> Self:
        require_tensors(2, rotary_cos=cos, rotary_sin=sin)
        require_scalars(rotary_interleaved=interleaved)
        if cos.shape != sin.shape or not len(cos):
            shapes = f"{list(cos.shape)} and {list(sin.shape)}"
            raise InputError(f"rotary_cos and rotary_sin have shapes {shapes}; both must be [positions, pairs]")
        return cls(cos, sin, interleaved, starts)

    def __call__(self, tokens: Tokens, *, advancing: bool) -> Tokens:
        """Rotates the tokens by the caller's tables.

        Unless `advancing`, all of a sequence's tokens take its first position. One beyond the tables gives NaN.
        """
        pairs, size = self.cos.shape[1], tokens.x.shape[-1]
        if 2 * pairs > size:
            raise InputError(f"rotary_cos has {pairs} pairs, and a head only {size} elements")
        if not tokens.x.is_floating_point():
            raise InputError(f"rotary_cos cannot rotate tokens of {tokens.x.dtype}; rotate them before you quantize")
        owners, indices = tokens.places()
        positions = self.starts[owners] + indices * advancing
        rows = positions.clamp(0, len(self.cos) - 1)
        cos = torch.where((rows == positions)[..., None], self.cos[rows].float(), torch.nan).unsqueeze(-2)
        sin = self.sin[rows].float().unsqueeze(-2)
        first = slice(0, 2 * pairs, 2) if self.interleaved else slice(0, pairs)
        second = slice(1, 2 * pairs, 2) if self.interleaved else slice(pairs, 2 * pairs)
        x = tokens.x.to(torch.float32, copy=True)
        a, b = x[..., first], x[..., second]
        x[..., first], x[..., second] = a * cos - b * sin, b * cos + a * sin
        if tokens.x.dtype.itemsize == 1:  # torch's conversion to fp8 need not saturate
            x.clamp_(torch.finfo(tokens.x.dtype).min, torch.finfo(tokens.x.dtype).max)
        return replace(tokens, x=x.to(tokens.x.dtype))
