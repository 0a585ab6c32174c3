"""A warp's tensor-core instructions: `mma`, `ldmatrix`, `stmatrix` and `movmatrix`."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ..faults import Unsupported
from ..lanes import WARP, Lanes
from ..layouts import Coordinates, a_fragment, accumulator_fragment, b_fragment
from ..numbers import FLOATS, TYPES, UNSIGNED, widening_table
from .operation import Operation, Step, models

_DEPTHS = {"f16": (8, 16), "bf16": (8, 16), "tf32": (4, 8), "e4m3": (16, 32), "e5m2": (16, 32)}


def widener(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Turns an operand's bytes into float64, in which products are exact and their order hardly matters."""
    if name == "tf32":
        return lambda data: (data.view(np.uint32) & 0xFFFFE000).view(np.float32).astype(np.float64)
    table, bits = widening_table(FLOATS[name]), UNSIGNED[FLOATS[name].itemsize]
    return lambda data: table.take(data.view(bits))


@cache
def matrix_places(
    fragment: Callable[[int, int], Coordinates], registers: int, per_register: int, warps: int
) -> np.ndarray:
    """Returns indices that turn a block's concatenated registers into one matrix per warp."""
    rows, columns = fragment(registers, per_register)
    places = np.empty((warps, rows.max() + 1, columns.max() + 1), np.intp)
    values = np.arange(warps * rows.size).reshape(registers, warps, WARP, per_register)
    places[:, rows, columns] = values.swapaxes(0, 1)
    return places


@cache
def accumulator_places(columns: int, warps: int) -> np.ndarray:
    """Returns indices that turn one 16-row matrix per warp into [register, thread]."""
    row, column = accumulator_fragment(columns)
    places = np.arange(warps * 16 * columns).reshape(warps, 16, columns)[:, row, column]
    return places.swapaxes(0, 1).reshape(columns // 2, warps * WARP)


@models("mma.sync.aligned")
def multiply_accumulate(op: Operation) -> Step:
    result, a_type, b_type, addend = op.types(4)
    if result != "f32" or addend != "f32" or a_type not in _DEPTHS or _DEPTHS[a_type] != _DEPTHS.get(b_type):
        raise Unsupported(op.statement.opcode)
    depth = int(op.require(*(f"m16n8k{depth}" for depth in _DEPTHS[a_type]))[6:])
    if op.modifiers[:2] != ["row", "col"]:
        raise Unsupported("mma in a layout other than .row.col")
    del op.modifiers[:2]
    destination, *texts = op.operands(4)
    a, b, c = map(op.sources, texts, ("b32", "b32", "f32"))
    targets, per_register, warps = op.targets(destination, "f32"), 4 // TYPES[a_type].itemsize, op.machine.size // WARP
    if (len(a) * per_register * 2, len(b) * per_register * 4, len(c), len(targets)) != (depth, depth, 4, 4):
        raise Unsupported("mma with operands of these sizes")
    a_places = matrix_places(a_fragment, len(a), per_register, warps)
    b_places = matrix_places(b_fragment, len(b), per_register, warps)
    d_places, widen_a, widen_b = accumulator_places(8, warps), widener(a_type), widener(b_type)

    def step(lanes: Lanes) -> None:
        product = widen_a(np.concatenate(a)).take(a_places) @ widen_b(np.concatenate(b)).take(b_places)
        sums = product.take(d_places)
        sums += np.concatenate(c, dtype=np.float64).reshape(4, -1)
        for at, target in enumerate(targets):
            target[lanes.select] = sums[at][lanes.select]

    return op.aligned(step)


def _transpose_tiles(words: np.ndarray) -> np.ndarray:
    """Transposes 8 x 8 matrices of 16-bit values, each stored as 32 consecutive words."""
    return words.view(np.uint16).reshape(-1, 8, 8).swapaxes(1, 2).ravel().view(np.uint32)


@models("ldmatrix.sync.aligned", "stmatrix.sync.aligned")
def move_tiles(op: Operation) -> Step:
    """Lane 8i + r gives the address of row r of tile i, and counts as the one that accesses it."""
    machine, loads, space = op.machine, op.name.startswith("ld"), op.take_space("shared")
    op.require("m8n8")
    op.type("b16")
    count, transposes = int(op.require("x1", "x2", "x4")[1]), op.take("trans")
    fragment, address = op.operands(2)[:: 1 if loads else -1]
    registers = op.targets(fragment, "b32") if loads else op.sources(fragment, "b32")
    find_addresses = op.shared_addresses(address, space)
    if len(registers) != count:
        raise Unsupported(f"{op.statement.opcode} of {len(registers)} registers")

    def rows(per_lane: np.ndarray) -> np.ndarray:
        return per_lane if count == 4 else per_lane.reshape(-1, WARP)[:, : 8 * count].ravel()

    def load(lanes: Lanes) -> None:
        words = machine.shared.load(rows(find_addresses(lanes)), 16, rows(lanes.index)).view(np.uint32)
        tiles = (_transpose_tiles(words) if transposes else words).reshape(-1, count, WARP)
        values = tiles.swapaxes(0, 1).reshape(count, -1)
        for at, register in enumerate(registers):
            register[lanes.select] = values[at]

    def store(lanes: Lanes) -> None:
        words = np.stack([register[lanes.select].reshape(-1, WARP) for register in registers], axis=1)
        data = (_transpose_tiles(words) if transposes else words).view(np.uint8).reshape(-1, 16)
        machine.shared.store(rows(find_addresses(lanes)), data, rows(lanes.index))
        machine.threads.note_progress()

    return op.aligned(load if loads else store)


@models("movmatrix.sync.aligned")
def transpose_tile(op: Operation) -> Step:
    op.require("m8n8")
    op.require("trans")
    op.type("b16")
    return op.aligned(op.compute(_transpose_tiles, "b32", "b32"))
