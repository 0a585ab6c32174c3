"""Rewrites a model's spelt-out attention into ONNX's own operator."""

import copy
import logging
from collections.abc import Collection, Mapping

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import version_converter

from xqajit.errors import InputError, SpecError
from xqajit.integrations.onnx import shapes
from xqajit.integrations.onnx.facts import OPSET
from xqajit.integrations.onnx.pattern import match
from xqajit.integrations.onnx.rewrite import rewrite
from xqajit.integrations.onnx.route import Left, weighs_values

logger = logging.getLogger("xqajit")

_IR_VERSION = 11  # the first that has Attention


def fuse_sdpa(model: onnx.ModelProto) -> tuple[onnx.ModelProto, int]:
    """Returns a new model, and how many attention blocks in it became `Attention` nodes. It logs why others did not.

    If there are any, its functions are inlined and its opset is 23 or later. Otherwise it is a plain copy.
    """
    rewritten = _read(model)
    count, reasons = fuse_in_place(rewritten)
    log_reasons(reasons)
    if not count:
        return copy.deepcopy(model), 0
    shapes.infer_standard(rewritten)
    return ir.to_proto(rewritten), count


def why_unfused(model: onnx.ModelProto) -> dict[str, str]:
    """Returns for each attention block that `fuse_sdpa` leaves, the name of its Softmax's result and the reason."""
    return fuse_in_place(_read(model))[1]


def fuse_in_place(model: ir.Model) -> tuple[int, dict[str, str]]:
    """Returns the number of blocks that were fused, and the reasons for the rest. Leaves the model inlined."""
    passes.InlinePass()(model)
    names = {softmax.outputs[0].name for softmax in _softmaxes(model)}
    if not names:
        return 0, {}
    opset, count, reasons = model.opset_imports.get("", 0), 0, {}
    is_recent = _raise_opset(model)
    try:
        shapes.infer(model)
        for softmax in _softmaxes(model):
            try:
                rewrite(match(softmax))
                count += 1
            except Left as reason:
                if weighs_values(softmax):
                    reasons[_name_before_upgrade(softmax, names)] = str(reason)
    except FileNotFoundError as error:
        raise SpecError(f"the model's external data is missing: {error}") from error
    if count and not is_recent:
        raise SpecError(f"ONNX cannot convert this model from opset {opset} to {OPSET}, which Attention needs")
    if count:
        passes.RemoveUnusedNodesPass()(model)
        passes.NameFixPass()(model)
    return count, reasons


def log_reasons(reasons: Mapping[str, str]) -> None:
    for name, reason in reasons.items():
        logger.warning("the attention around the Softmax that makes %r is not fused: %s", name, reason)


def _read(model: onnx.ModelProto) -> ir.Model:
    if not isinstance(model, onnx.ModelProto):
        raise InputError(f"model must be an onnx.ModelProto, as onnx.load returns, not {type(model).__name__}")
    return ir.from_proto(model)


def _softmaxes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if (node.domain, node.op_type) == ("", "Softmax")]


def _name_before_upgrade(softmax: ir.Node, names: Collection[str | None]) -> str:
    """An upgrade from opset 12 or earlier gives the name of a Softmax's result to a Reshape after it."""
    results = (node.outputs[0] for node in (softmax, *softmax.successors()))
    return str(next((result.name for result in results if result.name in names), softmax.outputs[0].name))


def _raise_opset(model: ir.Model) -> bool:
    """Tells whether the model can now hold an Attention node."""
    if model.opset_imports.get("", 0) < OPSET:
        version_converter.convert_version(model, OPSET, fallback=True)
    model.ir_version = max(model.ir_version, _IR_VERSION)
    return model.opset_imports.get("", 0) >= OPSET
