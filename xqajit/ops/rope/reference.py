"""RoPE in float64."""

import numpy as np

from xqajit.ops.rope.frequencies import Rope


def rotate(x: np.ndarray, positions: np.ndarray, rope: Rope) -> np.ndarray:
    """Rotates `x [T, H, D]` by `positions [T]` or `[3, T]`, with each pair as a complex number."""
    y, size = x.astype(np.float64), rope.rotary_dim
    real, imaginary = np.split(y[..., :size], 2, -1) if rope.style == "neox" else (y[..., :size:2], y[..., 1:size:2])
    by_pair = positions[:, None] if positions.ndim == 1 else positions[list(rope.axes or ())].T
    turned = (real + 1j * imaginary) * rope.attention_factor * np.exp(1j * by_pair[:, None] * rope.inv_freq)
    real[...], imaginary[...] = turned.real, turned.imag
    return y
