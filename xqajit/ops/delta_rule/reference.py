"""The gated delta rule in float64."""

import numpy as np

from xqajit.ops.recurrent.reference import recur, sigmoid, softplus


def gated_delta_rule(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    g: np.ndarray,
    beta: np.ndarray,
    state: np.ndarray,
    scale: float | None = None,
    normalize: bool = False,
    a_log: np.ndarray | None = None,
    dt_bias: np.ndarray | None = None,
    lower_bound: float | None = None,
    beta_scale: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """One sequence's output, and its state after each token."""
    q, k, g, beta = (x.astype(np.float64) for x in (q, k, g, beta))
    if normalize:
        q, k = (x / np.sqrt((x**2).sum(-1, keepdims=True) + 1e-6) for x in (q, k))
    if a_log is not None:
        rate = np.exp(a_log.astype(np.float64)).reshape(-1, *[1] * (g.ndim - 2))
        g, beta = g if dt_bias is None else g + dt_bias.astype(np.float64), sigmoid(beta)
        g = -rate * softplus(g) if lower_bound is None else lower_bound * sigmoid(rate * g)
    return recur(q * (q.shape[-1] ** -0.5 if scale is None else scale), k, v, np.exp(g), state, beta_scale * beta)
