"""The kernels that a graph needs, for `xqajit warm model.onnx`."""

import os
from typing import Any

import onnx_ir as ir
from google.protobuf.message import DecodeError

from xqajit.errors import SpecError
from xqajit.integrations.onnx import shapes
from xqajit.integrations.onnx.facts import dims
from xqajit.integrations.onnx.fusion import fuse_in_place, log_reasons
from xqajit.integrations.onnx.options import head_count, sdpa_options
from xqajit.integrations.onnx.pattern import TYPES
from xqajit.jit.spec import Spec
from xqajit.ops.sdpa import SdpaSpec


def specs(path: str | os.PathLike[str]) -> list[Spec]:
    """Returns what `OPS` launches for the model once it is fused. Weights in external files are not read."""
    try:
        model = ir.load(path, format="protobuf")
    except OSError as error:
        raise SpecError(f"{path} cannot be read: {error.strerror}") from None
    except DecodeError:
        raise SpecError(f"{path} is not an ONNX model") from None
    log_reasons(fuse_in_place(model)[1])
    shapes.infer(model)
    nodes = [node for node in model.graph.all_nodes() if (node.domain, node.op_type) == ("", "Attention")]
    return list(dict.fromkeys(spec for node in nodes for spec in _of_node(node)))


def _of_node(node: ir.Node) -> list[SdpaSpec]:
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    q, k, v, mask = (*node.inputs, *[None] * 4)[:4]
    wants_scores = any(value.name for value in node.outputs[3:])
    sdpa_options(attributes, wants_scores=wants_scores)
    (q_heads, size), (kv_heads, _) = _heads(q, attributes, "q_num_heads"), _heads(k, attributes, "kv_num_heads")
    kinds = {ir.DataType.BOOL: "boolean", ir.DataType.FLOAT: "added_float32", _type(q, TYPES): "added"}
    tokens = (dims(q) or ())[-2]
    spec = SdpaSpec(
        size,
        q_heads,
        kv_heads,
        _heads(v, attributes, "kv_num_heads")[1],
        TYPES[_type(q, TYPES)],
        "none" if mask is None else kinds[_type(mask, kinds)],
        max_q_len=max(1, tokens) if isinstance(tokens, int) else 1,
    )
    return [spec] if isinstance(tokens, int) else spec.row_tile_variants()


def _heads(value: Any, attributes: dict[str, Any], name: str) -> tuple[int, int]:
    """Returns the number of heads and their size."""
    match dims(value):
        case (_, int(heads), _, int(size)):
            return heads, size
        case (_, _, int(width)):
            return (heads := head_count(attributes, name, width)), width // heads
    shape = "unknown" if dims(value) is None else ir.Shape(dims(value) or ())
    raise SpecError(f"Attention's input {value.name!r} has shape {shape}; its heads need a fixed number and size")


def _type(value: Any, allowed: dict[ir.DataType, str]) -> ir.DataType:
    if value.dtype not in allowed:
        names = " or ".join(dtype.name for dtype in allowed)
        raise SpecError(f"Attention's input {value.name!r} has type {value.dtype}; xqajit needs {names}")
    return value.dtype
