"""Rewrites a model's spelt-out attention into ONNX's own operator."""

import copy

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import version_converter

from xqajit.errors import InputError, SpecError
from xqajit.integrations.onnx import pattern

_OPSET, _IR_VERSION = 23, 11  # the first that have Attention


def fuse_sdpa(model: onnx.ModelProto) -> tuple[onnx.ModelProto, int]:
    """A new model, and how many attention patterns in it became `Attention` nodes.

    If there are any, its functions are inlined and its opset is 23 or later. Otherwise it is a plain copy.
    """
    if not isinstance(model, onnx.ModelProto):
        raise InputError(f"model must be an onnx.ModelProto, as onnx.load returns, not {type(model).__name__}")
    rewritten = ir.from_proto(model)
    count = fuse_in_place(rewritten)
    return ir.to_proto(rewritten) if count else copy.deepcopy(model), count


def fuse_in_place(model: ir.Model) -> int:
    """Leaves the model inlined and with all the shapes that can be inferred."""
    passes.InlinePass()(model)
    has_softmax = any(node.op_type == "Softmax" and node.domain == "" for node in model.graph.all_nodes())
    opset = model.opset_imports.get("", 0)
    is_recent = has_softmax and _raise_opset(model)
    passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(model)
    try:
        count = pattern.rules().apply_to_model(model) if has_softmax else 0
    except FileNotFoundError as error:
        raise SpecError(f"the model's external data is missing: {error}") from error
    if count and not is_recent:
        raise SpecError(f"ONNX cannot convert this model from opset {opset} to {_OPSET}, which Attention needs")
    if count:
        passes.RemoveUnusedNodesPass()(model)
        passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(model)
    return count


def _raise_opset(model: ir.Model) -> bool:
    """Whether the model can now hold an Attention node."""
    if model.opset_imports.get("", 0) < _OPSET:
        version_converter.convert_version(model, _OPSET, fallback=True)
    model.ir_version = max(model.ir_version, _IR_VERSION)
    return model.opset_imports.get("", 0) >= _OPSET
