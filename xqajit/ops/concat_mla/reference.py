"""MLA's expanded keys in float64."""

import numpy as np


def concat(k_nope: np.ndarray, k_rope: np.ndarray) -> np.ndarray:
    return np.concatenate([k_nope, k_rope.repeat(k_nope.shape[1], axis=1)], axis=-1).astype(np.float64)
