"""The element-wise steps in float64."""

from collections.abc import Callable

import numpy as np

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "squared_relu": lambda x: np.maximum(x, 0) ** 2,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


def shift(x: np.ndarray, before: np.ndarray, lerps: np.ndarray) -> np.ndarray:
    """One sequence `x [T, C]`, the token before it, and `lerps [mixes, T, C]`."""
    tokens = np.vstack([before, x]).astype(np.float64)
    return (1 - lerps) * tokens[1:] + lerps * tokens[:-1]


def decay(w: np.ndarray) -> np.ndarray:
    return np.exp(-np.exp(w))


def group_norm(y: np.ndarray, weight: np.ndarray, bias: np.ndarray, group_size: int, epsilon: float) -> np.ndarray:
    groups = y.astype(np.float64).reshape(len(y), -1, group_size)
    normal = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + epsilon)
    return normal.reshape(y.shape) * weight.astype(np.float64) + bias.astype(np.float64)
