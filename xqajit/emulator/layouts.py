"""Where tensor-core operands live: fragments in registers, and swizzled tiles in shared memory.

A fragment function returns two arrays indexed by [register, lane, element], which hold the row and the column of
each value in its matrix.
"""

from functools import lru_cache

import numpy as np

from .faults import Unsupported

Coordinates = tuple[np.ndarray, np.ndarray]

_DESCRIPTOR_SWIZZLES = (0, 128, 64, 32)
# Of `tcgen05.ld` and `tcgen05.st`, with the registers that one repeat takes.
TENSOR_MEMORY_SHAPES = {"32x32b": 1, "16x32bx2": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4}


def a_fragment(registers: int, per_register: int) -> Coordinates:
    """Returns a warp's 16 rows of A, by row and k."""
    register, lane, element = np.indices((registers, 32, per_register))
    return lane // 4 + register % 2 * 8, (register // 2 * 4 + lane % 4) * per_register + element


def b_fragment(registers: int, per_register: int) -> Coordinates:
    """Returns b's 8 columns, by k and column."""
    register, lane, element = np.indices((registers, 32, per_register))
    return (register * 4 + lane % 4) * per_register + element, lane // 4


def accumulator_fragment(columns: int) -> Coordinates:
    """Returns a warp's 16 rows of 32-bit results."""
    register, lane, _ = np.indices((columns // 2, 32, 1))
    return lane // 4 + register // 2 % 2 * 8, register // 4 * 8 + lane % 4 * 2 + register % 2


def tensor_memory_places(shape: str, registers: int) -> np.ndarray:
    """Returns indices, by [register, lane], into the words that a warp moves, which are listed lane of
    memory by lane.
    """
    register, lane = np.indices((registers, 32))
    if shape in ("32x32b", "16x32bx2"):  # the latter's two regions are listed one after the other
        return lane * registers + register
    if shape == "16x64b":
        row, column = lane // 4 + lane % 2 * 8, 2 * register + lane // 2 % 2
    else:
        fragment = a_fragment(registers, 1) if shape == "16x128b" else accumulator_fragment(2 * registers)
        row, column = (each[..., 0] for each in fragment)
    return row * 2 * registers + column


def swizzle(addresses: np.ndarray, span: int) -> np.ndarray:
    """Permutes the 16-byte chunks within each `span` bytes by the address's 128-byte row."""
    return addresses ^ (addresses >> 3 & span - 16) if span else addresses


@lru_cache(maxsize=1024)
def descriptor_chunks(descriptor: int, rows: int, transposed: bool) -> np.ndarray:
    """Returns the shared addresses of the 16-byte chunks of a tensor-core operand with `rows` along M or N.

    A K-major tile is listed as [row, chunk along k]. A transposed one, which has 16-bit elements, is listed as
    [k, chunk along the rows].
    """
    start, leading, stride = ((descriptor >> shift & 0x3FFF) * 16 for shift in (0, 16, 32))
    span = _DESCRIPTOR_SWIZZLES[descriptor >> 62]
    if descriptor >> 49 & 7:
        raise Unsupported("a matrix descriptor with a base offset")
    line, chunk = np.indices((16, rows // 8) if transposed else (rows, 2))
    if span:
        offsets = line // 8 * stride + line % 8 * span + chunk * 16 // span * leading + chunk * 16 % span
    elif transposed:
        offsets = line // 8 * leading + line % 8 * 16 + chunk * stride
    else:
        offsets = line // 8 * stride + line % 8 * 16 + chunk * leading
    return swizzle(start + offsets.ravel(), span)
