"""A warpgroup's asynchronous matrix product."""

import numpy as np

from ..faults import Fault, Unsupported
from ..lanes import WARP, WARPGROUP, Lanes
from ..layouts import a_fragment, descriptor_chunks
from ..numbers import TYPES
from .matrix import accumulator_places, matrix_places, widener
from .operation import Operation, Step, models

_INPUT_TYPES = ("f16", "bf16", "tf32", "e4m3", "e5m2")


def _uniform(values: np.ndarray, first: int) -> int:
    own = values[first : first + WARP]
    if np.count_nonzero(own != own[0]):
        raise Fault("divergent warp", "the lanes give different operands to a wgmma", first)
    return int(own[0])


def _take_options(op: Operation, texts: list[str], transposable: int) -> tuple[int, list[bool]]:
    """The sign of the product, and whether A and B are transposed."""
    values = [op.immediate(text) for text in texts]
    signs, flags = values[:2], values[2:]
    if len(flags) != transposable or not set(signs) <= {1, 0xFFFFFFFF} or not set(flags) <= {0, 1}:
        raise Unsupported(f"wgmma with the options {', '.join(texts)}")
    return 1 if signs[0] == signs[1] else -1, [bool(flag) for flag in [0, 0, *flags][-2:]]


@models("wgmma.mma_async.sync.aligned")
def multiply_accumulate(op: Operation) -> Step:
    machine, ordering = op.machine, op.machine.ordering
    result, a_type, b_type = op.types(3)
    itemsize = TYPES[a_type].itemsize
    if result != "f32" or not {a_type, b_type} <= set(_INPUT_TYPES) or TYPES[b_type].itemsize != itemsize:
        raise Unsupported(op.statement.opcode)
    destination, a_text, b_text, keep_text, *options = op.operands(6, 7, 8)
    accumulators = op.targets(destination, "f32")
    columns, depth, in_registers = 2 * len(accumulators), 32 // itemsize, a_text[0] == "{"
    op.require(f"m64n{columns}k{depth}")
    sign, (transposed_a, transposed_b) = _take_options(op, options, 2 - in_registers if itemsize == 2 else 0)
    a_operand = op.sources(a_text, "b32" if in_registers else "b64")
    held = frozenset(op.writes), frozenset(op.reads if in_registers else ())
    op.writes.clear()  # products may follow one another on the same accumulators without a wait
    op.ends_segment = True
    b_descriptors, keeps = op.source(b_text, "b64"), op.predicate(keep_text)
    widen_a, widen_b, d_places = widener(a_type), widener(b_type), accumulator_places(columns, 4)

    def read_a(first: int, agent: int) -> np.ndarray:
        """Reads operand A as [warp, row, k]. Each warp reads only its own 16 rows."""
        if in_registers:
            words = np.concatenate([register[first : first + WARPGROUP] for register in a_operand])
            return widen_a(words).take(matrix_places(a_fragment, 4, 4 // itemsize, 4))
        leaders = range(first, first + WARPGROUP, WARP)
        parts = []
        for warp, leader in enumerate(leaders):
            chunks = descriptor_chunks(_uniform(a_operand[0], leader), 64, transposed_a)
            parts.append(chunks.reshape(16, 4, 2)[:, warp].ravel() if transposed_a else chunks.reshape(4, 32)[warp])
        load = machine.shared.load_by_tensor_cores
        if len(ordering.distinct(np.array(leaders))) == 1:
            data = load(np.concatenate(parts), [first], agent)
        else:
            data = np.stack([load(part, [leader], agent) for part, leader in zip(parts, leaders, strict=True)])
        values = widen_a(data).reshape(4, 16, depth)
        return values.swapaxes(1, 2) if transposed_a else values

    def read_b(first: int, agent: int) -> np.ndarray:
        descriptors = b_descriptors[first : first + WARPGROUP]
        if np.count_nonzero(descriptors != descriptors[0]):
            raise Fault("divergent warpgroup", "the threads give different descriptors of B to a wgmma", first)
        leaders = ordering.distinct(np.arange(first, first + WARPGROUP, WARP))
        chunks = descriptor_chunks(int(descriptors[0]), columns, transposed_b)
        values = widen_b(machine.shared.load_by_tensor_cores(chunks, leaders, agent))
        return values.reshape(depth, columns) if transposed_b else values.reshape(columns, depth).T

    views = [[each[first : first + WARPGROUP] for each in accumulators] for first in range(0, machine.size, WARPGROUP)]

    def step(lanes: Lanes) -> None:
        for warp in lanes.warps[::4]:
            first, agent, targets = warp * WARP, ordering.first_warpgroup + warp // 4, views[warp // 4]
            sums = (sign * read_a(first, agent) @ read_b(first, agent)).take(d_places)
            np.add(sums, np.concatenate(targets).reshape(-1, WARPGROUP), sums, where=keeps()[first : first + WARPGROUP])
            for target, values in zip(targets, sums.astype(np.float32), strict=True):
                target[...] = values
        machine.wgmma.issue(lanes, *held)

    return op.aligned(step, WARPGROUP)


@models("wgmma.fence.sync.aligned")
def fence(op: Operation) -> Step:
    machine = op.machine

    def step(lanes: Lanes) -> None:
        machine.wgmma.fenced |= lanes.bits

    return op.aligned(step)


@models("wgmma.commit_group.sync.aligned")
def commit(op: Operation) -> Step:
    machine = op.machine
    return op.aligned(lambda lanes: machine.wgmma.groups.commit(lanes.index))


@models("wgmma.wait_group.sync.aligned")
def wait(op: Operation) -> Step:
    machine, still_pending = op.machine, op.immediate(op.operands(1)[0])
    op.ends_segment = True
    return op.aligned(lambda lanes: machine.wgmma.wait(lanes, still_pending))
