"""RWKV6's recurrences in float64."""

import numpy as np

from xqajit.ops.recurrent.reference import recur


def rwkv(
    r: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    w: np.ndarray,
    state: np.ndarray,
    u: np.ndarray | None = None,
    scale: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """One sequence's output, and its state after each token: `wkv6`'s with u, and otherwise the gated form's."""
    return recur(scale * r.astype(np.float64), k, v, w, state, bonus=u)
