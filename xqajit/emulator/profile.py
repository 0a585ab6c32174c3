"""The counters that stand in for time where there is no GPU."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

BANK_ROW_BYTES = 128


@dataclass
class Profile:
    """Totals over the launches made while `Emulator.profile()` is open."""

    launches: int = 0
    opcodes: Counter[str] = field(default_factory=Counter)
    block_bytes_read: list[int] = field(default_factory=list)
    global_bytes_written: int = 0
    bank_conflicts: int = 0

    @property
    def warp_instructions(self) -> int:
        return self.opcodes.total()

    @property
    def global_bytes_read(self) -> int:
        return sum(self.block_bytes_read)

    def add(self, other: "Profile") -> None:
        self.launches += other.launches
        self.opcodes.update(other.opcodes)
        self.block_bytes_read.extend(other.block_bytes_read)
        self.global_bytes_written += other.global_bytes_written
        self.bank_conflicts += other.bank_conflicts


@dataclass
class Traffic:
    """Memory counters of one launch. They cost time, so a launch has them only under a profile."""

    bytes_read: int = 0
    bytes_written: int = 0
    bank_conflicts: int = 0


def distinct_per_warp(addresses: np.ndarray, threads: np.ndarray) -> int:
    """Counts addresses, taking as one those that several lanes of a warp share."""
    return len(set((addresses * 32 + (threads >> 5)).tolist()))


def count_bank_conflicts(addresses: np.ndarray, width: int, threads: np.ndarray) -> int:
    """A pass serves 128 bytes: a warp of words, half a warp of 8-byte accesses or a quarter of 16-byte ones."""
    unit = max(width, 4)
    per_pass = BANK_ROW_BYTES // unit
    requests = np.unique((threads // per_pass << 20) + addresses // unit)
    bins = (requests >> 20) * per_pass + requests % per_pass
    groups = int(requests[-1] >> 20) + 1
    passes = np.bincount(bins, minlength=groups * per_pass).reshape(groups, per_pass).max(axis=1)
    return int(passes.sum()) - int(np.count_nonzero(passes))
