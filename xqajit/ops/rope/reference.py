"""RoPE in float64."""

import numpy as np

from xqajit.ops.rope.frequencies import Rope
from xqajit.ops.rope.tables import RopeTables


def rotate(x: np.ndarray, positions: np.ndarray, rope: Rope | RopeTables) -> np.ndarray:
    """Rotates `x [T, H, D]` by `positions [T]` or `[3, T]`, with each pair as a complex number."""
    y, size = x.astype(np.float64), rope.rotary_dim
    real, imaginary = np.split(y[..., :size], 2, -1) if rope.style == "neox" else (y[..., :size:2], y[..., 1:size:2])
    turned = (real + 1j * imaginary) * _factors(positions, rope)[:, None]
    real[...], imaginary[...] = turned.real, turned.imag
    return y


def _factors(positions: np.ndarray, rope: Rope | RopeTables) -> np.ndarray:
    if isinstance(rope, RopeTables):
        return rope.cos[positions].astype(np.float64) + 1j * rope.sin[positions].astype(np.float64)
    by_pair = positions[:, None] if positions.ndim == 1 else positions[list(rope.axes or ())].T
    return rope.attention_factor * np.exp(1j * by_pair * rope.inv_freq)
