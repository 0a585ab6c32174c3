"""What a graph proves about its values. Whatever it does not prove counts as false."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

Dim = int | ir.SymbolicDim
Dims = tuple[Dim, ...]

OPSET = 23  # the first that has Attention
DIMS = "xqajit.dims"  # the key in a value's `meta`, which is never saved

_SELECTIONS = ("Gather", "Slice")
_ARITHMETIC = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Reciprocal", "Cast", "CastLike", "Identity"),
    *("Concat", "ConstantOfShape", "Expand", "Reshape", "Squeeze", "Unsqueeze", *_SELECTIONS),
)
_MOST_NUMBERS, _MOST_STEPS = 8, 12


def dims(value: ir.Value | None, rank: int | None = None) -> Dims | None:
    found = None if value is None else value.meta.get(DIMS)
    return found if found is not None and rank in (None, len(found)) else None


def same(first: Sequence[Dim] | None, second: Sequence[Dim] | None) -> bool:
    if first is None or second is None or len(first) != len(second):
        return False
    return all(a == b and (isinstance(a, int) or a.value is not None) for a, b in zip(first, second, strict=True))


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Returns the standard operator that makes `value`, unless it is of another type."""
    node = value.producer() if value is not None else None
    return node if node is not None and node.domain == "" and node.op_type in op_types else None


def source(value: ir.Value | None, *op_types: str) -> ir.Value | None:
    """Returns the first input of the standard operator that makes `value`."""
    node = producer(value, *op_types)
    return node.inputs[0] if node is not None and node.inputs else None


def scalar(value: ir.Value | None, rank: int) -> float | None:
    """Returns the number that a constant holds, if broadcasting it cannot change the shape of an array of this rank."""
    numbers = constant(value)
    return float(numbers.item()) if numbers is not None and numbers.size == 1 and numbers.ndim <= rank else None


def constant(value: ir.Value | None, steps: int = _MOST_STEPS) -> np.ndarray | None:
    """Returns a few numbers that are stored, or computed from such and from fixed sizes, as in `q.size(-1) ** -0.5`."""
    if value is None or value.is_graph_input():  # a caller may override an initializer that is also an input
        return None
    if (tensor := ir.convenience.get_const_tensor(value)) is not None:
        return tensor.numpy() if tensor.size <= _MOST_NUMBERS else None
    node, shape = producer(value, *_ARITHMETIC), dims(value)
    if node is None or not steps or shape is None or not all(isinstance(n, int) and n <= _MOST_NUMBERS for n in shape):
        return None
    sizes = _sizes(node.inputs[0]) if node.op_type in _SELECTIONS else None
    inputs = {}
    for operand in filter(None, node.inputs):
        numbers = sizes if sizes is not None and operand is node.inputs[0] else constant(operand, steps - 1)
        if numbers is None:
            return None
        inputs[str(operand.name)] = numbers
    try:
        with np.errstate(all="ignore"):
            (result,) = ReferenceEvaluator(ir.to_proto(node), opsets={"": OPSET}).run(None, inputs)
    except Exception:  # each operator refuses a malformed node in its own way
        return None
    return None if sizes is not None and np.any(result == -1) else np.asarray(result)


def is_binary(value: ir.Value | None) -> bool:
    """Tells whether it is a part of a stored array of zeros and ones, such as a causal buffer."""
    while (whole := source(value, "Cast", "Identity", *_SELECTIONS)) is not None:
        value = whole
    tensor = None if value is None or value.is_graph_input() else ir.convenience.get_const_tensor(value)
    return tensor is not None and bool(np.isin(tensor.numpy(), (0, 1)).all())


def _sizes(value: ir.Value | None) -> np.ndarray | None:
    """Returns a Shape node's result, with −1 for each size that varies."""
    node = producer(value, "Shape")
    if node is None or (shape := dims(node.inputs[0])) is None:
        return None
    chosen = shape[node.attributes.get_int("start") : node.attributes.get_int("end")]
    return np.array([size if isinstance(size, int) else -1 for size in chosen], np.int64)


def before_repeating(value: ir.Value | None, whole: Sequence[Dim]) -> ir.Value | None:
    """Returns the grouped heads that Unsqueeze and Expand repeat into `value`, which is read as `whole =
    [B, H, S, D]`.
    """
    expanded = source(value, "Reshape") or value
    single = source(expanded, "Expand")
    grouped = source(single, "Unsqueeze", "Reshape")
    expanded_dims, grouped_dims = dims(expanded, 5), dims(grouped, 4)
    if not expanded_dims or not grouped_dims:
        return None
    inserts_axis = same(dims(single), (*grouped_dims[:2], 1, *grouped_dims[2:]))
    repeats_along_it = same((*expanded_dims[:2], *expanded_dims[3:]), grouped_dims)
    joins_it = same((whole[0], *whole[2:]), (grouped_dims[0], *grouped_dims[2:]))
    return grouped if inserts_axis and repeats_along_it and joins_it else None
