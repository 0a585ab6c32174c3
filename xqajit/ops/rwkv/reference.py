"""The recurrences in float64."""

import numpy as np


def recur(
    r: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    w: np.ndarray,
    state: np.ndarray,
    u: np.ndarray | None = None,
    scale: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """One sequence's output and new state: `wkv6`'s with u, and `gated_linear_attention`'s without."""
    r, k, v, w, state = (x.astype(np.float64) for x in (r, k, v, w, state))
    k, v = (x.repeat(r.shape[1] // x.shape[1], axis=1) for x in (k, v))
    y = np.empty_like(r)
    for token in range(len(r)):
        news = k[token, :, :, None] * v[token, :, None, :]
        before, state = state, w[token, :, :, None] * state + news
        read = state if u is None else before + u.astype(np.float64)[:, :, None] * news
        y[token] = scale * np.einsum("hi,hij->hj", r[token], read)
    return y, state
