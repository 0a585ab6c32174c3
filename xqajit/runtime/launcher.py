"""What a launcher is, and what those for host arrays share."""

import ctypes
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from xqajit.errors import KernelFault
from xqajit.runtime.record import COUNTER_BYTES, COUNTERS, Program, Step

if TYPE_CHECKING:
    from xqajit.runtime.libraries import Library


class ScratchNeed:
    """The scratch that a call needs, and the allocator that it comes from."""

    def __init__(self, library: "Library", device: int, size: int) -> None:
        self.library, self.size = library, size
        self.allocate = library.allocator((size,), "uint8", device)


@dataclass(slots=True, weakref_slot=True)
class Workspace:
    scratch: int  # addresses
    counters: int
    owner: Any  # keeps the memory alive
    # Held over a call's launches, which pass results through scratch, since threads may share a stream.
    turn: AbstractContextManager[Any] = field(default_factory=threading.Lock)


NO_WORKSPACE = Workspace(0, 0, None, nullcontext())


class Launcher(Protocol):
    arch: str
    sm_count: int

    def load(self, program: Program) -> None:
        """Does now what the program's first launch would do."""

    def queue(self, stream: int) -> Hashable | None:
        """Launches in one queue never overlap, so they may share a workspace. None means: share nothing."""

    def workspace(self, need: ScratchNeed, stream: int, kept: bool) -> Workspace:
        """`kept` says that the caller holds it for further launches in the same queue."""

    def hold_for_graph(self, memory: object, stream: int) -> None:
        """If the stream is capturing, keeps `memory` alive as long as the graph, whose replays will write to it."""

    def ready(self, step: Step, addresses: Sequence[int], stream: int) -> Callable[[], None]:
        """Returns a function that makes the launch, as often as it is called."""


class HostMemoryLauncher:
    """A launcher whose arrays and workspaces are in host memory. A subclass says how a launch runs."""

    def load(self, program: Program) -> None:
        pass

    def queue(self, stream: int) -> None:
        return None

    def workspace(self, need: ScratchNeed, stream: int, kept: bool) -> Workspace:
        scratch, counters = np.full(need.size, 0xFF, np.uint8), np.zeros(COUNTER_BYTES, np.uint8)
        return Workspace(scratch.ctypes.data, counters.ctypes.data, (scratch, counters))

    def hold_for_graph(self, memory: object, stream: int) -> None:
        pass

    def ready(self, step: Step, addresses: Sequence[int], stream: int) -> Callable[[], None]:
        return partial(self._launch, step, addresses)

    def _launch(self, step: Step, addresses: Sequence[int]) -> None:
        self._run(step, addresses)
        if COUNTERS in step.pointer_indices and any(ctypes.string_at(addresses[COUNTERS], COUNTER_BYTES)):
            raise KernelFault("the kernel left a counter above zero, which would mislead its next launch on a GPU")

    def _run(self, step: Step, addresses: Sequence[int]) -> None:
        raise NotImplementedError
