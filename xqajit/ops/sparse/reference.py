"""sparse_attention and sparse_mla in float64, on NumPy arrays of valid data."""

from typing import Any

import numpy as np

from xqajit.ops.attention.reference import attend
from xqajit.ops.attention.samples import held


def sparse_reference(**arguments: Any) -> tuple[np.ndarray, np.ndarray]:
    """Takes either function's arguments by name, and gives the output and the log-sum-exp."""
    q, sinks = arguments["q"].astype(np.float64) * arguments.get("q_scale", 1.0), arguments.get("sinks")
    k, v = _by_slot(arguments)
    slots, group = arguments["slots"], q.shape[1] // k.shape[1]
    slots = np.broadcast_to(slots[:, None] if slots.ndim == 2 else slots, (len(q), k.shape[1], slots.shape[-1]))
    counts, scale = arguments.get("slot_counts", [None] * len(q)), arguments.get("scale", q.shape[-1] ** -0.5)
    out, lse = np.zeros((*q.shape[:-1], v.shape[-1])), np.zeros(q.shape[:-1])
    for token, head in np.ndindex(slots.shape[:2]):
        listed, rows = slots[token, head, : counts[token]], np.s_[token : token + 1, head * group : (head + 1) * group]
        at = listed[(listed >= 0) & (listed < len(k))], slice(head, head + 1)
        out[rows], lse[rows] = attend(q[rows], k[at], v[at], scale, sinks=None if sinks is None else sinks[rows[1]])
    return out, lse


def _by_slot(arguments: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the real keys and values, `[slots, Hkv, size]`."""

    def real(side: str) -> np.ndarray:
        cache = held(arguments, side).astype(np.float64)
        cache = cache[:, :, None] if side == "kv" else cache.swapaxes(1, 1 + (arguments.get("kv_layout") == "HND"))
        return cache.reshape(-1, *cache.shape[2:]) * np.reshape(arguments.get(f"{side}_scale", 1.0), (-1, 1))

    if "kv_cache" not in arguments:
        return real("k"), real("v")
    return (keys := real("kv")), keys[..., : arguments.get("v_size", 512)]
