"""The kernels that the adapter launches for a model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from xqajit.errors import SpecError
from xqajit.jit.spec import Spec
from xqajit.models import Layer, Model
from xqajit.ops.attention.spec import AttentionSpec
from xqajit.ops.decode import DecodeSpec
from xqajit.ops.sdpa import SdpaSpec

_MASKS = ("none", "boolean", "added", "added_float32")  # padding is boolean, and a caller's own may be any


def specs(model: Model, *, tp: int = 1, dtype: Any = None, max_q_len: int | None = None) -> list[Spec]:
    found: list[Spec] = []
    for layer in dict.fromkeys(model.layers):
        if layer.kind == "rwkv6":
            raise SpecError(f"transformers runs no attention for a {model.family} model, so the adapter launches none")
        if layer.top_k:
            raise SpecError("the adapter serves no sparse layer; without --for, you get the kernels to call yourself")
        if layer.recurrence:
            found += layer.recurrence.specs(model.dtype if dtype is None else dtype)
        if layer.kind == "external":
            continue
        for spec in _for_layer(layer.shard(tp), model.dtype if dtype is None else dtype):
            found += spec.row_tiles_up_to(max_q_len)
    return list(dict.fromkeys(found))


def _for_layer(layer: Layer, dtype: Any) -> Iterator[AttentionSpec]:
    # transformers expands MLA's latents into ordinary heads.
    size, v_size = layer.expanded_sizes or (layer.head_size, layer.v_size or layer.head_size)
    heads = layer.num_q_heads, layer.num_q_heads if layer.expanded_sizes else layer.num_kv_heads
    dense = SdpaSpec(size, *heads, v_size, dtype)
    yield from (replace(dense, mask=mask) for mask in _MASKS)
    if not dense.why_scalar:
        yield DecodeSpec(size, *heads, dtype=dtype, page_size=None, v_size=v_size, packed_keys=True)
        if size == v_size:
            yield DecodeSpec(size, *heads, dtype=dtype, page_size=None)
