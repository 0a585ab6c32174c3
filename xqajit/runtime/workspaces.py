"""Scratch and counters on one GPU. Launches that may overlap never share them."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from xqajit.runtime import driver
from xqajit.runtime.cupy_import import import_cupy, on_device
from xqajit.runtime.launcher import ScratchNeed, Workspace
from xqajit.runtime.record import COUNTER_BYTES
from xqajit.runtime.streams import LEGACY_STREAM

_QUEUES_PER_SLAB = 64
_QUEUES_KEPT = 1024  # nothing says when a stream's last work has ended, so its counters are never taken back


@dataclass
class _Capture:
    """What a graph's launches on one stream use, for as long as the graph lives."""

    watch: driver.GraphWatch
    counters: int
    workspaces: dict[int, Workspace] = field(default_factory=dict)  # by size
    held: list[object] = field(default_factory=list)  # results, and what passes between a call's launches


class Workspaces:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._lock = threading.RLock()  # an allocator may call `hold`
        self._free_counters: list[int] = []
        self._counters: dict[Hashable, int] = {}
        self._kept: WeakValueDictionary[Hashable, Workspace] = WeakValueDictionary()
        self._captures: dict[tuple[int, int], _Capture] = {}

    def in_queue(self, need: ScratchNeed, stream: int, queue: Hashable, kept: bool) -> Workspace:
        """Scratch goes back to its allocator after the call, and that reuses it in the stream's order."""
        if queue not in self._counters:
            with self._lock:
                if queue not in self._counters:
                    if len(self._counters) >= _QUEUES_KEPT:
                        return self._with_own_counters(need, stream)
                    self._counters[queue] = self._zeroed_counters()
        if not kept:
            return _allocate(need, stream, self._counters[queue])
        key = queue, need.size  # the bound launches of all layers share one
        return self._kept.get(key) or self._kept.setdefault(key, _allocate(need, stream, self._counters[queue]))

    def in_capture(self, need: ScratchNeed, stream: int) -> Workspace:
        with self._lock:
            capture = self._capture_of(stream)
            if need.library.reserves_for_capture(self._ordinal, stream):
                return _allocate(need, stream, capture.counters)
            if need.size not in capture.workspaces:
                capture.workspaces[need.size] = _allocate(need, stream, capture.counters)
            return capture.workspaces[need.size]

    def hold(self, memory: object, stream: int) -> None:
        with self._lock:
            self._capture_of(stream).held.append(memory)

    def _capture_of(self, stream: int) -> _Capture:
        """Graphs may replay side by side, even those captured on one stream, so each has its own."""
        number, graph = driver.capture_of(stream)
        if (stream, number) not in self._captures:
            self._recycle()
            counters = self._zeroed_counters()
            self._captures[stream, number] = _Capture(driver.GraphWatch(graph), counters)
        return self._captures[stream, number]

    def _with_own_counters(self, need: ScratchNeed, stream: int) -> Workspace:
        """Returns a workspace with counters of its own.

        They come from the allocator, as scratch does, and cost a memset.
        """
        counters = need.library.allocator((COUNTER_BYTES,), "uint8", self._ordinal)(stream)
        scratch, address = need.allocate(stream), need.library.address(counters)
        with on_device(self._ordinal):
            import_cupy().cuda.runtime.memsetAsync(address, 0, COUNTER_BYTES, stream or LEGACY_STREAM)
        return Workspace(need.library.address(scratch), address, (scratch, counters))

    def _recycle(self) -> None:
        for key in [key for key, capture in self._captures.items() if capture.watch.ended()]:
            self._free_counters.append(self._captures.pop(key).counters)

    def _zeroed_counters(self) -> int:
        if not self._free_counters:
            self._free_counters += _new_slab(self._ordinal)
        return self._free_counters.pop()


def _new_slab(ordinal: int) -> range:
    cuda, size = import_cupy().cuda, _QUEUES_PER_SLAB * COUNTER_BYTES
    with on_device(ordinal), driver.relaxed_capture():
        # Zeroed on a stream of our own, so that no graph records it and none of the caller's work is awaited.
        side, slab = cuda.Stream(non_blocking=True), cuda.runtime.malloc(size)
        cuda.runtime.memsetAsync(slab, 0, size, side.ptr)
        side.synchronize()
    return range(slab, slab + size, COUNTER_BYTES)


def _allocate(need: ScratchNeed, stream: int, counters: int) -> Workspace:
    scratch = need.allocate(stream)
    return Workspace(need.library.address(scratch), counters, scratch)
