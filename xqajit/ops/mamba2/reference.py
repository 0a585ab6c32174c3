"""Mamba2 in float64."""

import numpy as np

from xqajit.ops.recurrent.reference import recur, softplus


def mamba2(
    x: np.ndarray,
    dt: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    state: np.ndarray,
    d: np.ndarray | None = None,
    dt_bias: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """One sequence's output, and its state after each token."""
    x, dt, a = (each.astype(np.float64) for each in (x, dt, a))
    step = softplus(dt if dt_bias is None else dt + dt_bias.astype(np.float64))
    y, states = recur(c, b, x * step[..., None], np.exp(step * a), state.swapaxes(-1, -2))
    return y if d is None else y + d.astype(np.float64)[:, None] * x, states.swapaxes(-1, -2)
