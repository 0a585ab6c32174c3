"""What a graph proves about its values. Whatever it does not prove counts as false."""

from collections.abc import Sequence

import onnx_ir as ir

Dim = int | ir.SymbolicDim


def dims(value: ir.Value | None, rank: int | None = None) -> tuple[Dim, ...] | None:
    if value is None or value.shape is None or rank not in (None, len(value.shape)):
        return None
    return value.shape.dims


def same(first: Sequence[Dim] | None, second: Sequence[Dim] | None) -> bool:
    if first is None or second is None or len(first) != len(second):
        return False
    return all(a == b and (isinstance(a, int) or a.value is not None) for a, b in zip(first, second, strict=True))


def scalar(value: ir.Value | None) -> float | None:
    """The number that a constant holds, if broadcasting it cannot change the shape of a 4-D array."""
    if value is None or value.is_graph_input():  # a caller may override an initializer that is also an input
        return None
    tensor = ir.convenience.get_const_tensor(value)
    if tensor is None or tensor.size != 1 or len(tensor.shape) > 4:
        return None
    return float(tensor.numpy().item())


def inputs_of(value: ir.Value | None, *op_types: str) -> Sequence[ir.Value | None]:
    """The inputs of the standard operator that makes `value`, or none if it is of another type."""
    node = value.producer() if value is not None else None
    return node.inputs if node is not None and node.domain == "" and node.op_type in op_types else ()


def before_repeating(value: ir.Value | None, whole: Sequence[Dim]) -> ir.Value | None:
    """The grouped heads that Unsqueeze and Expand repeat into `value`, which is read as `whole = [B, H, S, D]`."""
    expanded = _source(value, "Reshape") or value
    single = _source(expanded, "Expand")
    grouped = _source(single, "Unsqueeze", "Reshape")
    expanded_dims, grouped_dims = dims(expanded, 5), dims(grouped, 4)
    if not expanded_dims or not grouped_dims:
        return None
    inserts_axis = same(dims(single), (*grouped_dims[:2], 1, *grouped_dims[2:]))
    repeats_along_it = same((*expanded_dims[:2], *expanded_dims[3:]), grouped_dims)
    joins_it = same((whole[0], *whole[2:]), (grouped_dims[0], *grouped_dims[2:]))
    return grouped if inserts_axis and repeats_along_it and joins_it else None


def _source(value: ir.Value | None, *op_types: str) -> ir.Value | None:
    return next(iter(inputs_of(value, *op_types)), None)
