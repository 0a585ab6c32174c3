"""Sets of threads. A set is a Python integer with a byte per thread, which converts cheaply to and from NumPy."""

from functools import cached_property
from typing import Any

import numpy as np

WARP = 32
WARPGROUP = 128


def bits_of(flags: np.ndarray) -> int:
    return int.from_bytes(flags.tobytes(), "little")


def span_bits(first: int, count: int) -> int:
    return int.from_bytes(b"\1" * count, "little") << 8 * first


def first_thread(bits: int) -> int:
    return (bits & -bits).bit_length() // 8


class Lanes:
    """The threads that run an instruction together, in each form that instructions need."""

    def __init__(self, bits: int, size: int) -> None:
        self.bits = bits
        self.flags = np.frombuffer(bits.to_bytes(size, "little"), bool)
        self.index = np.flatnonzero(self.flags)
        everyone = len(self.index) == size
        self.mask: Any = True if everyone else self.flags  # for a ufunc's `where`
        self.select: Any = slice(None) if everyone else self.index  # for indexing
        self.warps: list[int] = np.flatnonzero(self.flags.reshape(-1, WARP).any(axis=1)).tolist()
        self.unit = 1  # the largest group that is here whole or not at all
        if len(self.index) == WARP * len(self.warps):
            self.unit = WARPGROUP if len(self.warps) == 4 * len({warp // 4 for warp in self.warps}) else WARP

    @cached_property
    def by_warp(self) -> list[np.ndarray]:
        return np.split(self.index, np.searchsorted(self.index, np.array(self.warps[1:], int) * WARP))

    @cached_property
    def ballots(self) -> np.ndarray:
        """For each thread of the block, the lanes of its warp that are here, as a 32-bit mask."""
        return ballots(self.flags)


def ballots(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little").view(np.uint32).repeat(WARP)


class LaneSets(dict[int, Lanes]):
    """Makes each set's `Lanes` once."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def __missing__(self, bits: int) -> Lanes:
        if len(self) >= 1024:
            self.clear()
        lanes = self[bits] = Lanes(bits, self.size)
        return lanes
