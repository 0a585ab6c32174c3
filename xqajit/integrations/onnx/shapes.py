"""Finds each value's type and sizes, for `facts.dims`.

ONNX's own inference cannot divide symbolic sizes, so it loses the heads at `view(batch, tokens, -1, size)`.
onnx-shape-inference can. It works on a copy, so that its symbols and our aids to it stay out of the model.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass
from onnx_shape_inference import OpUsageError, ShapeInferenceError, infer_symbolic_shapes

from xqajit.integrations.onnx.facts import DIMS, Dims, producer, source

_MADE_UP = re.compile(r"\b(None|_d\d+|unk__\d+)\b")

infer_standard = ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)


def infer(model: ir.Model) -> None:
    copy = model.clone()
    twins = list(zip(_values(model), _values(copy), strict=True))
    for _, twin in twins:
        # Exporters and ONNX make up names for computed sizes, which hide what those equal, or misstate it.
        if (node := twin.producer()) is not None and node.domain == "" and twin.shape and twin.shape.is_dynamic():
            twin.shape = None
    for op_type, aid in ("Expand", _spell_out_target), ("ConstantOfShape", _as_expand):
        for node in [node for node in copy.graph.all_nodes() if (node.domain, node.op_type) == ("", op_type)]:
            aid(node)
    with suppress(OpUsageError, ShapeInferenceError):  # a block behind that node is left, and says what is unknown
        infer_symbolic_shapes(copy, warn_on_missing=False, adopt_declared_symbols=False)
    infer_standard(model)
    for value, twin in twins:
        value.meta[DIMS] = _best(twin.shape, value.shape)
        value.type = value.type or twin.type


def _values(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from (*graph.inputs, *graph.initializers.values())
        yield from (value for node in graph for value in node.outputs)


def _best(symbolic: ir.Shape | None, standard: ir.Shape | None) -> Dims | None:
    if symbolic is None or (_has_unknowns(symbolic) and standard is not None and not _has_unknowns(standard)):
        return None if standard is None else standard.dims
    others = standard.dims if standard is not None and len(standard) == len(symbolic) else symbolic.dims
    return tuple(
        other if isinstance(other, int) else int(str(size)) if str(size).isdecimal() else size
        for size, other in zip(symbolic, others, strict=True)
    )


def _has_unknowns(shape: ir.Shape) -> bool:
    return any(_MADE_UP.search(str(size)) for size in shape)


def _spell_out_target(expand: ir.Node) -> None:
    """TorchScript writes `x.expand(sizes)` with `Where(Equal(sizes, -1), 1, sizes)`, which inference cannot follow."""
    where = producer(expand.inputs[-1], "Where")
    if where is None:
        return
    condition, ones, sizes = where.inputs
    equal, filling = producer(condition, "Equal"), producer(ones, "ConstantOfShape")
    product = producer(equal.inputs[1], "Mul") if equal is not None and equal.inputs[0] is sizes else None
    if product is None or filling is None or product.inputs[0] is not ones:
        return
    if _stored(product.inputs[1]).tolist() != [-1] or _filler(filling).tolist() != 1:
        return
    joined = source(sizes, "Reshape") or sizes
    concat, tape = producer(joined, "Concat"), ir.tape.Tape()
    parts = [
        tape.op("Constant", [], {"value": ir.tensor(abs(numbers))}) if (numbers := _stored(part)).size else part
        for part in (concat.inputs if concat is not None else [joined])
    ]
    expand.replace_input_with(1, tape.op("Concat", parts, {"axis": 0}))
    expand.prepend(tape.nodes)


def _as_expand(node: ir.Node) -> None:
    """Inference follows symbolic sizes into Expand, but not into ConstantOfShape."""
    value = ir.node("Constant", [], {"value": ir.tensor(_filler(node))})
    sizes = node.inputs[0]
    node.prepend(value)
    node.op_type = "Expand"
    node.resize_inputs(2)
    node.replace_input_with(0, value.outputs[0])
    node.replace_input_with(1, sizes)


def _filler(node: ir.Node) -> np.ndarray:
    tensor = node.attributes.get_tensor("value")
    return np.zeros((), np.float32) if tensor is None else tensor.numpy().reshape(())


def _stored(value: ir.Value | None) -> np.ndarray:
    """Returns a constant's numbers in a row, or none."""
    value = source(value, "Unsqueeze") or value
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return np.zeros(0, np.int64) if tensor is None else tensor.numpy().ravel()
