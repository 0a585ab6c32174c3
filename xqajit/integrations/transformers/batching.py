"""A step of transformers' continuous batching: every request's tokens packed along one axis."""

from typing import Any

import torch
from torch import Tensor

# Its bookkeeping, which the cache and the sampler use.
_NOT_FOR_ATTENTION = ("cache", "logits_indices", "logits_processor_args", "max_length_k", "read_index", "write_index")


def is_step(others: dict[str, Any]) -> bool:
    return "write_index" in others


def unpack_step(
    module: torch.nn.Module, key: Tensor, value: Tensor, others: dict[str, Any]
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Returns all keys and values, and `decode_attention`'s options. What that uses up leaves `others`."""
    if isinstance(others["cu_seq_lens_k"], dict):  # in older releases the cache is ours to update, which picks one
        key, value = others["cache"].update(key, value, module.layer_idx, kwargs=others)
    for name in _NOT_FOR_ATTENTION:
        others.pop(name, None)
    options = {
        "q_offsets": others.pop("cu_seq_lens_q"),
        "kv_offsets": others.pop("cu_seq_lens_k"),
        "max_q_len": others.pop("max_length_q"),
        "window": others.get("sliding_window") or _configured_window(module),
    }
    return key, value, options


def _configured_window(module: Any) -> int | None:
    """Some models state their window only in the mask, and a step has none."""
    kinds = getattr(module.config, "layer_types", None)
    slides = kinds is None or kinds[module.layer_idx] == "sliding_attention"
    return getattr(module.config, "sliding_window", None) if slides else None
