"""mla_decode in float64, on NumPy arrays of valid data."""

from typing import Any

import numpy as np

from xqajit.ops.attention.reference import attend, causal_visibility, hide
from xqajit.ops.attention.samples import held, locate, query_rows, unpack_mask


def mla_reference(
    q: np.ndarray, kv_cache: np.ndarray, seq_lens: np.ndarray, page_table: np.ndarray, scale: float, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the output and the log-sum-exp."""
    v_size, q = options.get("v_size", 512), q.astype(np.float64) * options.get("q_scale", 1.0)
    kv_cache = held(options | {"q": q, "kv_cache": kv_cache}, "kv")
    out, lse = np.zeros((*q.shape[:-1], v_size)), np.full(q.shape[:-1], -np.inf)
    for sequence, length in enumerate(seq_lens):
        rows = query_rows(q.shape, options.get("q_offsets"), sequence)
        count = len(q[rows])
        if not length or not count:
            continue
        keys = kv_cache[locate(page_table, kv_cache.shape[1], sequence, np.arange(length))]
        keys = keys[:, None].astype(np.float64) * options.get("kv_scale", 1.0)
        sees = unpack_mask(options["draft_mask"][rows], count) if "draft_mask" in options else None
        reach = map(options.get, ("window", "chunk", "lookahead"))
        bias = hide(causal_visibility(length, count, sees, *reach)[0]) if options.get("causal", True) else 0.0
        out[rows], lse[rows] = attend(q[rows], keys, keys[..., :v_size], scale, bias, options.get("softcap"))
    return out, lse
