"""The entries of a config's layer_types."""

from typing import Any

FULL, SLIDING, CHUNKED, INDEXED = "full_attention", "sliding_attention", "chunked_attention", "indexed_attention"
HYBRID, HYBRID_SLIDING = "hybrid", "hybrid_sliding"  # attention with a recurrent state beside it
WINDOWED = (SLIDING, HYBRID_SLIDING)
ATTENDING = (FULL, CHUNKED, INDEXED, HYBRID, *WINDOWED)
EXTERNAL = ("linear_attention", "conv", "moe", "mlp")
RECURRENT = ("linear_attention", HYBRID, HYBRID_SLIDING)
STATEFUL = (*RECURRENT, "conv")

_OLDER = {"attention": FULL, "mamba": "linear_attention", "deepseek_sparse_attention": INDEXED}


def current_names(types: Any) -> Any:
    if not isinstance(types, list | tuple):
        return types
    return [_OLDER.get(name, name) if isinstance(name, str) else name for name in types]
