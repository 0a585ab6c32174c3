"""A checked and packed call, lacking only its addresses. It serves every call with the same layouts and scalars."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from xqajit.errors import InputError
from xqajit.runtime import dlpack
from xqajit.runtime.counts import maximum
from xqajit.runtime.formula import deferred
from xqajit.runtime.launcher import NO_WORKSPACE, Launcher, ScratchNeed, Workspace
from xqajit.runtime.libraries import HOST, LIBRARY_OF, DLPack, Library
from xqajit.runtime.overlap import Overlaps
from xqajit.runtime.record import COUNTERS, SCRATCH, Step
from xqajit.runtime.streams import LEGACY_STREAM, stream_handle
from xqajit.runtime.view import View

_QUEUES_KEPT = 16
_scratch_need = lru_cache(256)(ScratchNeed)  # its size follows the grid, which most counts fill alike
Ready = tuple[list[Callable[[], None]], Workspace]  # launches, which hold good while the workspace is kept


@dataclass(slots=True, eq=False)
class Recipe:
    launcher: Launcher
    library: Library
    device: int
    current_stream: Callable[[], int]
    _steps: Sequence[Step]
    _allocators: Sequence[Callable[[int], Any]]
    _need: ScratchNeed | None
    _returned: int | tuple[int, ...] | None  # address indices
    _overlaps: Overlaps

    @classmethod
    def of(
        cls,
        launcher: Launcher,
        library: Library,
        device: int,
        steps: Sequence[Step],
        allocated: Sequence[View],
        returned: View | tuple[View, ...] | None,
        overlaps: Overlaps,
    ) -> "Recipe":
        """Builds a recipe from what an op's body has recorded."""
        allocators = [deferred(library.allocator, view.shape, view.dtype, device) for view in allocated]
        used = [view for step in steps for view in step.views if view.address_index in (SCRATCH, COUNTERS)]
        scratch_bytes = maximum(0, *(view.size for view in used if view.address_index == SCRATCH))
        need = deferred(_scratch_need, library, device, scratch_bytes) if used else None
        indices: Any = (
            tuple(view.address_index for view in returned)
            if isinstance(returned, tuple)
            else returned and returned.address_index
        )
        return cls(
            launcher, library, device, library.current_stream(device), steps, allocators, need, indices, overlaps
        )

    @property
    def scratch_bytes(self) -> int:
        return self._need.size if self._need else 0

    def stream(self, stream: Any) -> int:
        if stream is None:
            return self.current_stream()
        handle = stream_handle(stream)
        if self.device == HOST and handle:
            raise InputError(f"stream={stream!r} was given, but the arrays are on the host, which has no streams")
        return handle

    def run(self, arrays: list[Any], addresses: list[int], stream: Any) -> Any:
        handle = self.current_stream() if stream is None else self.stream(stream)
        self._overlaps.check(addresses)
        if self._allocators:
            self._allocate(arrays, addresses, handle)
            if handle > LEGACY_STREAM and not self.library.reserves_for_capture(self.device, handle):
                self.hold_for_graph(arrays, handle)
        workspace = self.launcher.workspace(self._need, handle, False) if self._need else NO_WORKSPACE
        addresses += workspace.scratch, workspace.counters, 0
        with workspace.turn:
            for step in self._steps:
                self.launcher.ready(step, addresses, handle)()
        return self.result(arrays, handle)

    def check(self, arrays: list[Any], addresses: list[int], stream: Any) -> None:
        """Refuses what `run` would refuse, and launches nothing."""
        self.stream(stream)
        self._overlaps.check(addresses)

    def hold_for_graph(self, arrays: list[Any], stream: int) -> None:
        """A replay writes to all that the call has allocated, also to a result that the caller has dropped."""
        if self._allocators:
            self.launcher.hold_for_graph(arrays[-len(self._allocators) :], stream)

    def bind(self, arrays: list[Any], addresses: list[int], stream: Any) -> "Launch":
        handle = self.stream(stream)
        self._overlaps.check(addresses)
        self._allocate(arrays, addresses, handle)
        return Launch(self, arrays, addresses, handle, follows_current=stream is None)

    def ready(self, addresses: list[int], stream: int) -> Ready:
        workspace = self.launcher.workspace(self._need, stream, True) if self._need else NO_WORKSPACE
        addresses = [*addresses, workspace.scratch, workspace.counters, 0]
        return [self.launcher.ready(step, addresses, stream) for step in self._steps], workspace

    def result(self, arrays: list[Any], stream: int) -> Any:
        returned = self._returned
        if isinstance(returned, int):
            return self._export(returned, arrays, stream)
        return returned and tuple([self._export(index, arrays, stream) for index in returned])

    def _export(self, index: int, arrays: list[Any], stream: int) -> Any:
        is_callers = index < len(arrays) - len(self._allocators)
        return arrays[index] if is_callers else self.library.export(arrays[index], arrays[0], stream)

    def _allocate(self, arrays: list[Any], addresses: list[int], stream: int) -> None:
        for allocate in self._allocators:
            allocated = allocate(stream)
            arrays.append(allocated)
            addresses.append(self.library.address(allocated))


class Launch:
    """A bound call. Each `launch()` runs it on what the arrays hold by then, and returns the same result arrays."""

    def __init__(
        self, recipe: Recipe, arrays: list[Any], addresses: list[int], stream: int, *, follows_current: bool
    ) -> None:
        self.scratch_bytes = recipe.scratch_bytes
        self._recipe, self._arrays, self._addresses = recipe, arrays, addresses
        self._stream = recipe.current_stream if follows_current else lambda: stream
        self._queue = recipe.launcher.queue
        self._ready: dict[Hashable, Ready] = {}
        self._producers = [x for x in arrays if recipe.device != HOST and isinstance(LIBRARY_OF[type(x)], DLPack)]
        self._exports_again = recipe.library.export_may_copy
        self._result = None if self._exports_again else recipe.result(arrays, stream)

    def __call__(self, stream: Any = None) -> Any:
        handle = self._stream() if stream is None else self._recipe.stream(stream)
        queue = self._queue(handle)
        ready = self._ready.get(queue)
        if ready is None:
            ready = self._recipe.ready(self._addresses, handle)
            if queue is None:
                self._recipe.hold_for_graph(self._arrays, handle)
            elif len(self._ready) < _QUEUES_KEPT:
                self._ready[queue] = ready
        for producer in self._producers:  # what they have begun since the last launch
            dlpack.export_to(producer, self._recipe.device, handle)
        launches, workspace = ready
        with workspace.turn:
            for launch in launches:
                launch()
        return self._recipe.result(self._arrays, handle) if self._exports_again else self._result
