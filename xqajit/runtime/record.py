"""The launch record: all that either launcher is told."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from struct import Struct

import numpy as np

from xqajit.memory import Buffer, TensorMap
from xqajit.runtime.view import View

COUNTER_BYTES = 16384  # zeroed before a launch; a kernel leaves them zeroed

# A call's addresses are those of its arrays, then its results, then these three, counted from the end.
SCRATCH, COUNTERS, NULL = -3, -2, -1
COUNTERS_VIEW = View("counters", COUNTERS, (COUNTER_BYTES // 4,), (1,), "uint32")


def scratch_view(size: int) -> View:
    return View("scratch", SCRATCH, (size,), (1,), "uint8")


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
    place_of: Callable[[int], str] | None = None  # the template and line behind a line of the source

    @cached_property
    def dependent(self) -> bool:
        """Tells whether a launch may overlap the stream's previous kernel, which only a kernel that waits for it can
        bear.
        """
        *before_waits, _ = self.ptx.split("griddepcontrol.wait")
        return any("//" not in text.rpartition("\n")[2] for text in before_waits)


@dataclass(slots=True)  # not frozen, which would take five times as long to make for each new count
class Step:
    """One launch, with indices in place of addresses. With a call's addresses it is the launch record."""

    program: Program
    grid: tuple[int, int, int]
    pointer_block: Struct
    pointer_indices: tuple[int, ...]
    scalars: bytes
    tensor_maps: tuple[tuple[int, TensorMap], ...]  # each with the index of its address
    list_views: Callable[[], Sequence[View]]  # a GPU's launcher never asks
    written: frozenset[int]

    @property
    def views(self) -> Sequence[View]:
        return self.list_views()

    def params(self, addresses: Sequence[int]) -> bytes:
        return self.pointer_block.pack(*[addresses[index] for index in self.pointer_indices]) + self.scalars

    def placed_maps(self, addresses: Sequence[int]) -> list[TensorMap]:
        return [replace(tensor_map, address=addresses[index]) for index, tensor_map in self.tensor_maps]

    def starts_afresh(self, view: View) -> bool:
        """Scratch that a launch only reads holds what the launch before it left."""
        return view.address_index == SCRATCH and SCRATCH in self.written

    def buffers(self, addresses: Sequence[int]) -> list[Buffer]:
        """Returns the memory that this launch may touch."""
        return [
            Buffer(
                name=view.name,
                address=addresses[view.address_index] + view.span[0],
                shape=view.shape,
                strides=tuple(map(abs, view.byte_strides)),
                itemsize=view.itemsize,
                writable=view.address_index in self.written,
                initialized=not self.starts_afresh(view),
            )
            for view in self.views
        ]
