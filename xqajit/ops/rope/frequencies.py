"""A model's rotary embedding, as the numbers that a kernel needs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from xqajit.errors import SpecError
from xqajit.ops.rope.axes import axes_of
from xqajit.ops.rope.scaling import positive, scaled

STYLES = ("neox", "gptj")
_WIDEST = 2**16  # far beyond any head


@dataclass(frozen=True)
class Rope:
    """Rotates the first `rotary_dim` elements of each head. Two `Rope`s that rotate alike are equal.

    "neox" pairs element i with i + rotary_dim/2, and "gptj" pairs 2i with 2i + 1. `scaling` is a dict in Hugging
    Face's spelling. The types "dynamic" and "longrope" choose their frequencies once, from `max_len`.
    `axes` says for each pair which of three position axes turns it; `scaling["mrope_section"]` gives it too.
    """

    rotary_dim: int
    theta: float = 10000.0
    style: str = "neox"
    scaling: Mapping[str, Any] | None = field(default=None, compare=False)
    max_len: int | None = field(default=None, compare=False)
    axes: Sequence[int] | None = field(default=None, compare=False, repr=False)
    attention_factor: float = field(init=False, repr=False)
    _inv_freq: bytes = field(init=False, repr=False)  # bytes keep their hash, and every call hashes its Rope
    _axes: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not _is_count(self.rotary_dim) or self.rotary_dim % 2 or self.rotary_dim > _WIDEST:
            raise SpecError(f"rotary_dim={self.rotary_dim!r} must be an even integer from 2 to {_WIDEST}")
        if not isinstance(self.style, str) or self.style not in STYLES:
            raise SpecError(f"style={self.style!r} must be one of {', '.join(STYLES)}")
        if self.max_len is not None and not _is_count(self.max_len):
            raise SpecError(f"max_len={self.max_len!r} must be a positive integer")
        if self.scaling is not None and not isinstance(self.scaling, Mapping):
            raise SpecError(f"scaling={self.scaling!r} must be a dict, such as {{'rope_type': 'linear', 'factor': 2}}")
        rotary_dim, theta = int(self.rotary_dim), positive("theta", self.theta)
        inv_freq, attention_factor = scaled(self.scaling or {}, rotary_dim, theta, self.max_len)
        axes = axes_of(self.axes, self.scaling or {}, rotary_dim // 2)
        vars(self).update(
            rotary_dim=rotary_dim,
            theta=theta,
            scaling=self.scaling and dict(self.scaling),
            axes=axes,
            _axes=bytes(axes or ()),
            attention_factor=attention_factor,
            _inv_freq=inv_freq.tobytes(),
        )

    @property
    def inv_freq(self) -> np.ndarray:
        """Holds each pair's radians per token, as float64 `[rotary_dim/2]`."""
        return np.frombuffer(self._inv_freq, np.float64)

    @property
    def turns(self) -> np.ndarray:
        """Holds the frequencies in 2**-64 of a turn, as uint64 `[rotary_dim/2]`, which is how the kernels take them."""
        return np.ldexp(self.inv_freq / math.tau % 1, 64).astype(np.uint64)


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0
