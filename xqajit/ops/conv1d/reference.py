"""The short convolution in float64."""

import numpy as np

from xqajit.ops.recurrent.reference import sigmoid


def causal_conv1d(
    x: np.ndarray,
    weight: np.ndarray,
    state: np.ndarray,
    accepted: int = 0,
    bias: np.ndarray | None = None,
    activation: str | None = "silu",
) -> tuple[np.ndarray, np.ndarray]:
    """One sequence's output, and the leading rows of its new state."""
    width, first = weight.shape[1], max(accepted - 1, 0)
    inputs = np.concatenate([state[first : first + width - 1].astype(np.float64), x.astype(np.float64)])
    y = (np.lib.stride_tricks.sliding_window_view(inputs, width, axis=0) * weight.astype(np.float64)).sum(-1)
    y = y if bias is None else y + bias.astype(np.float64)
    return y * sigmoid(y) if activation else y, inputs[1:] if accepted else inputs[1 - width :]
