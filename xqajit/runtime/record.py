"""The launch record: all that either launcher is told."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xqajit.emulator import TensorMap

COUNTER_BYTES = 16384  # zeroed before a launch; a kernel leaves them zeroed


@dataclass(frozen=True, eq=False)
class Program:
    """A compiled kernel, and what every launch of it shares."""

    key: str
    entry: str
    source: str
    ptx: str
    cubin: bytes
    threads: int
    dynamic_shared_bytes: int
    params_dtype: np.dtype


class LaunchRecord(NamedTuple):
    program: Program
    grid: tuple[int, int, int]
    params: bytes
    tensor_maps: tuple[TensorMap, ...]
