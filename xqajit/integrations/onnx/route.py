"""The nodes that lead from a product of queries and keys, through a Softmax, to a product with values."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from xqajit.integrations.onnx.facts import constant, producer

_NEUTRAL = ("Cast", "Identity", "Reshape")
# For each operator, the inputs at which the scores may enter.
_BEFORE = dict.fromkeys((*_NEUTRAL, "Tanh"), (0,)) | dict.fromkeys(("Add", "Sub", "Mul", "Div", "Max"), (0, 1))
_BEFORE |= {"Where": (1, 2)}
_PRODUCTS = ("MatMul", "Einsum", "MatMulInteger", "QLinearMatMul", "FusedMatMul")
_MOST_STEPS, _MOST_STEPS_AFTER = 24, 6


class Left(Exception):
    """Why a block is not fused."""


@dataclass(frozen=True)
class Step:
    node: ir.Node
    entry: int = 0  # the input that holds the scores or the weights

    @property
    def operand(self) -> ir.Value:
        return self.input(self.entry)

    @property
    def other(self) -> ir.Value:
        """Returns the second operand of arithmetic, or what Where puts in the first one's place."""
        return self.input((3 if self.node.op_type == "Where" else 1) - self.entry)

    @property
    def result(self) -> ir.Value:
        return self.node.outputs[0]

    def input(self, index: int) -> ir.Value:
        value = self.node.inputs[index] if index < len(self.node.inputs) else None
        if value is None:
            raise Left(f"{self} lacks an input")
        return value

    def __str__(self) -> str:
        return f"the {self.node.op_type} that makes {self.result.name!r}"


@dataclass(frozen=True)
class Route:
    scores: Step  # a MatMul
    before: tuple[Step, ...]
    softmax: tuple[Step, ...]  # alone, or between a Flatten and a Reshape
    after: tuple[Step, ...]
    output: Step  # a MatMul

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.scores, *self.before, *self.softmax, *self.after, self.output


def weighs_values(softmax: ir.Node) -> bool:
    """Tells whether it looks like attention's, and not like a classifier's or a router's."""
    values = set(softmax.outputs)
    for _ in range(_MOST_STEPS_AFTER):
        users = {node for value in values for node in value.consumers() if node.op_type not in ("Shape", "TopK")}
        if any(node.op_type in _PRODUCTS and not any(map(_is_stored, node.inputs[:2])) for node in users):
            return True
        values = {value for node in users for value in node.outputs}
    return False


def routes(softmax: ir.Node) -> list[Route]:
    """Lists the routes from a product to the Softmax. There are several where a term of the scores is a product too."""
    middle = _with_wrapping(Step(softmax))
    *after, output = _downstream(middle[-1].result)
    ends = list(_upstream(middle[0].operand, (), set()))
    found = [
        Route(Step(node), before, middle, tuple(after), output)
        for value, before in ends
        if (node := producer(value, "MatMul")) is not None
    ]
    if not found:
        node = ends[0][0].producer()
        raise Left(f"its scores come from {'an input' if node is None else Step(node)}, and from no MatMul")
    return found


def _is_stored(value: ir.Value | None) -> bool:
    return value is not None and ir.convenience.get_const_tensor(value) is not None


def _with_wrapping(softmax: Step) -> tuple[Step, ...]:
    """Below opset 13 a Softmax flattens its input, and ONNX's converter spells that out."""
    flatten = producer(softmax.operand, "Flatten")
    for node in softmax.result.consumers():
        shape = producer(node.inputs[-1], "Shape") if node.op_type == "Reshape" else None
        if flatten is None or shape is None or shape.inputs[0] is not flatten.inputs[0]:
            continue
        if not shape.attributes.get_int("start") and "end" not in shape.attributes:
            return Step(flatten), softmax, Step(node)
    return (softmax,)


def _upstream(
    value: ir.Value, later: tuple[Step, ...], seen: set[ir.Value]
) -> Iterator[tuple[ir.Value, tuple[Step, ...]]]:
    """Yields each value at which the operators that we know begin, with the steps from there."""
    node = producer(value, *_BEFORE)
    if node is None or len(later) == _MOST_STEPS:
        yield value, later
        return
    for step in (Step(node, entry) for entry in _BEFORE[node.op_type] if entry < len(node.inputs)):
        if step.operand not in seen:
            seen.add(step.operand)
            yield from _upstream(step.operand, (step, *later), seen)


def _downstream(value: ir.Value) -> Iterator[Step]:
    """Other users of these values are judged later."""
    while True:
        steps = [Step(node, entry) for node, entry in value.uses() if node.op_type not in ("Shape", "IsNaN")]
        step = next(filter(_carries_weights, steps), None)
        if step is None:
            raise Left(f"its weights go to {steps[0] if steps else 'an output'}, and not straight to a MatMul")
        yield step
        if step.node.op_type == "MatMul":
            return
        value = step.result


def _carries_weights(step: Step) -> bool:
    node = step.node
    if node.domain != "":
        return False
    if node.op_type == "Where":
        return step.entry > 0 and _is_zero(step.other)
    if node.op_type == "Dropout":
        is_training = any(node.inputs[2:]) and not _is_zero(node.inputs[2])
        return (
            step.entry == 0 and not is_training and not any(x.uses() or x.is_graph_output() for x in node.outputs[1:])
        )
    return step.entry == 0 and node.op_type in (*_NEUTRAL, "MatMul")


def _is_zero(value: ir.Value | None) -> bool:
    numbers = constant(value)
    return numbers is not None and numbers.size == 1 and numbers.ndim <= 3 and not numbers.any()
