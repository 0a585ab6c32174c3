"""sdpa in float64, on NumPy arrays."""

from typing import Any

import numpy as np

from xqajit.ops.attention.reference import attend, edit_by, hide


def sdpa_reference(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | None = None, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the output and the log-sum-exp."""
    k = k.swapaxes(1, 2) if options.get("key_format") == "BSHd" else k
    count, length = q.shape[2], k.shape[2]
    bias = np.zeros((*q.shape[:3], length))
    if mask is not None:
        bias += hide(mask) if mask.dtype == bool else mask.astype(np.float64)
    if options.get("causal"):
        positions = np.arange(count)[:, None] + (length - count) * (options["causal"] == "bottom_right")
        behind = positions - np.arange(length)
        bias += hide((behind >= 0) & (behind < options.get("window", np.inf)))
    scale = options.get("scale", q.shape[-1] ** -0.5)
    out, lse = np.zeros((*q.shape[:3], v.shape[-1])), np.zeros(q.shape[:3])
    for index in range(len(q)):
        rows, keys, values = (x[index].swapaxes(0, 1) for x in (q, k, v))
        edit = edit_by(options.get, index, np.arange(count), np.arange(length))
        results = attend(rows, keys, values, scale, bias[index], options.get("softcap"), options.get("sinks"), edit)
        out[index], lse[index] = (x.swapaxes(0, 1) for x in results)
    return out, lse
