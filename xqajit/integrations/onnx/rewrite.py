"""Puts an Attention node in a block's place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from xqajit.integrations.onnx.facts import DIMS, Dim, before_repeating, dims, same
from xqajit.integrations.onnx.pattern import Block, Operand, lowest
from xqajit.integrations.onnx.route import Left

_BATCH, _HEADS, _TOKENS = -4, -3, -2


class _Nodes(ir.tape.Tape):
    def __call__(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self.op(op_type, inputs, attributes)

    def number(self, number: float, dtype: ir.DataType) -> ir.Value:
        return self("Constant", value=ir.tensor(np.array(number, dtype.numpy())))

    def sizes(self, *sizes: int | ir.Value) -> ir.Value:
        parts = [self("Constant", value_ints=[size]) if isinstance(size, int) else size for size in sizes]
        return parts[0] if len(parts) == 1 else self("Concat", *parts, axis=0)

    def size(self, value: ir.Value, axis: int) -> ir.Value:
        return self("Shape", value, start=axis, end=axis + 1)

    def cast(self, value: ir.Value, own: ir.DataType | None, wanted: ir.DataType | None) -> ir.Value:
        return value if own == wanted else self("Cast", value, to=wanted)


def rewrite(block: Block) -> None:
    """Replaces a matched block with an Attention node, or raises Left before it changes anything."""
    op, last = _Nodes(), block.route.output
    q, k, v = (_with_heads(op, block, _ordered(op, x), len(x.dims)) for x in (block.q, block.k, block.v))
    masks = [_with_heads(op, block, each.mask, each.rank) for each in block.maskings if each.mask]
    _refuse_broadcasting(q, k, v, masks)
    k, v = _ungrouped(q, k, v)
    if len(dims(k.value) or k.dims) != 4:  # an optimiser has joined its Reshape with the transposition's
        sizes = op.sizes(op("Shape", v.value, end=3), op("Shape", k.value, start=-1))
        k = Operand(op("Reshape", k.value, sizes, allowzero=1), k.dims)
    rivals = () if k.dims[_HEADS] == v.dims[_HEADS] == 1 else (q, k, v, *masks)
    inputs = [
        op.cast(_broadcast(op, q, (k, v, *masks), (k, v, *masks), masks), block.q.value.dtype, block.dtype),
        op.cast(_broadcast(op, k, (q, v, *masks), rivals, [v]), block.q.value.dtype, block.dtype),
        op.cast(_broadcast(op, v, (q, k, *masks), rivals, []), block.v.value.dtype, block.dtype),
    ]
    if block.maskings:
        mask = _added_mask(op, block, [mask.value for mask in masks])
        # Attention pads a short mask, where Add repeats it. ONNX Runtime also wants a row for each query.
        wanted = {_TOKENS: q.dims[_TOKENS], -1: v.dims[_TOKENS]}
        if not all(any(_has(each, axis, size) for each in masks) for axis, size in wanted.items()):
            mask = op("Expand", mask, op.sizes(op.size(inputs[0], _TOKENS), op.size(inputs[2], _TOKENS)))
        if block.dtype == ir.DataType.FLOAT16 and any(masking.is_shallow for masking in block.maskings):
            inputs[0] = _without_blind_rows(op, inputs[0], mask, block.dtype)
        inputs.append(mask)
    y = op("Attention", *inputs, scale=block.scale, **({"softcap": block.softcap} if block.softcap else {}))
    y = op.cast(y, block.dtype, block.v.value.dtype)
    if len(block.v.dims) == 3:
        y = op("Reshape", y, op.sizes(-1, op("Shape", y, start=2))) if block.split else op("Squeeze", y, op.sizes(1))
    for reader in block.shape_readers:
        _answer_from_operands(reader, block)
    _replace(last.node, op, y)


def _replace(node: ir.Node, op: _Nodes, result: ir.Value) -> None:
    assert node.graph is not None
    result.meta[DIMS] = dims(node.outputs[0])
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], op.nodes, node.outputs, [result])


def _answer_from_operands(reader: ir.Node, block: Block) -> None:
    op, k = _Nodes(), block.k
    keys = op.size(k.value, k.order[_TOKENS] if k.order else _TOKENS)
    shape = op.sizes(op("Shape", block.q.value, end=-1), keys)
    start, end = reader.attributes.get_int("start", 0), reader.attributes.get_int("end", len(k.dims))
    _replace(reader, op, op("Slice", shape, op.sizes(start), op.sizes(end)) if reader.attributes else shape)


def _ordered(op: _Nodes, x: Operand) -> Operand:
    return Operand(op("Transpose", x.value, perm=x.order), x.dims) if x.order else x


def _with_heads(op: _Nodes, block: Block, x: Operand, rank: int) -> Operand:
    """Returns an operand of scores that have `rank` axes, as it meets scores of four."""
    if rank == 4 or len(x.dims) < 3:
        return x
    if block.split is None or block.split[1] == 1 or x.dims[0] == 1:
        return Operand(op("Unsqueeze", x.value, op.sizes(1)), (x.dims[0], 1, *x.dims[1:]))
    value, q = x.value, block.q
    if x.value is not q.value and not (len(q.dims) == 3 and same(x.dims[:1], q.dims[:1])):
        joined = op("ReduceProd", op("Shape", q.value, end=-2))
        value = op("Expand", value, op.sizes(joined, 1, 1))
    value = op("Reshape", value, op.sizes(-1, block.split[1], op("Shape", value, start=1)))
    return Operand(value, (*block.split, *x.dims[1:]))


def _has(x: Operand, axis: int, size: Dim) -> bool:
    return -axis <= len(x.dims) and same([x.dims[axis]], [size])


def _refuse_broadcasting(q: Operand, k: Operand, v: Operand, masks: Sequence[Operand]) -> None:
    """MatMul and Add broadcast any axis, and Attention only its mask and a single KV head."""
    shares_a_head = k.dims[_HEADS] == v.dims[_HEADS] == 1
    for name, axis, arrays in (
        ("batch sizes", _BATCH, (q, k, v)),
        ("numbers of heads", _HEADS, () if shares_a_head else (q, k, v)),
        ("numbers of tokens", _TOKENS, (k, v)),
    ):
        if len(fixed := {x.dims[axis] for x in arrays if isinstance(x.dims[axis], int)}) > 1:
            raise Left(f"its operands have different {name}: {' and '.join(sorted(map(str, fixed)))}")
    for mask in masks:
        sizes = zip(reversed(mask.dims), (k.dims[_TOKENS], *reversed(q.dims[:-1])), strict=False)
        if any(isinstance(own, int) and own > 1 and size == 1 for own, size in sizes):
            raise Left(f"its mask, of shape {list(mask.dims)}, enlarges the scores")


def _ungrouped(q: Operand, k: Operand, v: Operand) -> tuple[Operand, Operand]:
    """Returns k and v before their heads were repeated."""
    grouped_k, grouped_v = before_repeating(k.value, k.dims), before_repeating(v.value, v.dims)
    k_dims, v_dims = dims(grouped_k) or (), dims(grouped_v) or ()
    agree = isinstance(q.dims[_HEADS], int) and q.dims[_HEADS] == k.dims[_HEADS] == v.dims[_HEADS]
    if grouped_k and grouped_v and agree and same(k_dims[:2], v_dims[:2]):
        return Operand(grouped_k, k_dims), Operand(grouped_v, v_dims)
    return k, v


def _broadcast(op: _Nodes, x: Operand, *rivals: Sequence[Operand]) -> ir.Value:
    """Returns x as MatMul and Add would have broadcast it, against the given rivals along each of its first three axes.

    This adds nodes only where the graph leaves open whether x is 1 long and a rival longer.
    """
    sizes: list[int | ir.Value] = []
    for axis, others in zip((_BATCH, _HEADS, _TOKENS), rivals, strict=True):
        own = x.dims[axis]
        longer = [y for y in others if -axis <= len(y.dims) and not _has(y, axis, 1) and not _has(y, axis, own)]
        is_settled = not longer or (isinstance(own, int) and own > 1)
        sizes.append(1 if is_settled else op("Max", *(op.size(y.value, axis) for y in longer)))
    return x.value if sizes == [1, 1, 1] else op("Expand", x.value, op.sizes(*sizes, 1))


def _without_blind_rows(op: _Nodes, q: ir.Value, mask: ir.Value, dtype: ir.DataType) -> ir.Value:
    """A row that sees no key had lost its scores, and a query of zeros has none either."""
    # Half the lowest number, because a bias may have been added to the filler.
    is_blind = op("Less", op("ReduceMax", mask, op.sizes(-1)), op.number(lowest(dtype) / 2, dtype))
    return op("Where", is_blind, op.number(0, dtype), q)


def _added_mask(op: _Nodes, block: Block, masks: Sequence[ir.Value]) -> ir.Value:
    """Returns what the block's steps make of scores that are all zero."""
    total = zero = op.number(0, block.dtype)
    remaining = iter(masks)
    for masking in block.maskings:
        step, op_type = masking.step, masking.op_type
        number = op.number(masking.number, block.dtype)
        if op_type == "Where" and step.node.op_type == "Mul":
            total = op("Where", op("Cast", next(remaining), to=ir.DataType.BOOL), total, number)
        elif op_type == "Where":
            total = op("Where", next(remaining), *((total, number) if step.entry == 1 else (number, total)))
        elif op_type in ("Add", "Sub"):
            term = op.cast(next(remaining), step.result.dtype, block.dtype)
            total = term if total is zero and op_type == "Add" else op(op_type, total, term)
        else:
            total = op("Max" if op_type == "Max" else "Mul", total, number)
    return total
