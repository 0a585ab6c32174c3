"""A checked and packed call, lacking only its addresses. It serves every call with the same layouts and scalars."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from struct import Struct
from typing import Any

from xqajit.emulator import Buffer, TensorMap
from xqajit.errors import InputError
from xqajit.runtime.launcher import NO_WORKSPACE, Launcher, Workspace
from xqajit.runtime.libraries import HOST, Library, stream_handle
from xqajit.runtime.record import COUNTER_BYTES, LaunchRecord, Program
from xqajit.runtime.view import View

# A call's addresses are those of its arrays, then its results, then these three, counted from the end.
SCRATCH, COUNTERS, NULL = -3, -2, -1
_QUEUES_KEPT = 16


@dataclass(frozen=True)
class Step:
    """One launch."""

    program: Program
    grid: tuple[int, int, int]
    pointer_block: Struct
    pointer_slots: tuple[int, ...]
    scalars: bytes
    tensor_maps: tuple[tuple[int, TensorMap], ...]  # each with the slot of its address
    views: tuple[View, ...]
    written: frozenset[int]

    def record(self, addresses: Sequence[int]) -> LaunchRecord:
        params = self.pointer_block.pack(*[addresses[slot] for slot in self.pointer_slots]) + self.scalars
        maps = tuple([replace(shape, address=addresses[slot]) for slot, shape in self.tensor_maps])
        return LaunchRecord(self.program, self.grid, params, maps)

    def buffers(self, addresses: Sequence[int]) -> list[Buffer]:
        """The memory that the emulator lets this launch touch."""
        return [_buffer(view, addresses[view.slot], view.slot in self.written) for view in self.views]


def _buffer(view: View, address: int, written: bool) -> Buffer:
    strides = [stride * view.itemsize for stride in view.strides]
    lowest = address + sum(stride * (size - 1) for size, stride in zip(view.shape, strides, strict=True) if stride < 0)
    return Buffer(view.name, lowest, view.shape, tuple(map(abs, strides)), view.itemsize, written, view.slot != SCRATCH)


def scratch_view(size: int) -> View:
    return View("scratch", SCRATCH, (size,), (1,), "uint8")


COUNTERS_VIEW = View("counters", COUNTERS, (COUNTER_BYTES // 4,), (1,), "uint32")


class Recipe:
    def __init__(
        self,
        launcher: Launcher,
        library: Library,
        device: int,
        steps: Sequence[Step],
        allocated: Sequence[View],
        returned: View | tuple[View, ...] | None,
    ) -> None:
        self.launcher, self._library, self._device, self._steps = launcher, library, device, steps
        self._allocators = [library.allocator(view.shape, view.dtype, device) for view in allocated]
        self._returned = returned
        self.current_stream = library.current_stream(device)
        scratch = [view.size for step in steps for view in step.views if view.slot == SCRATCH]
        self.scratch_bytes = max(scratch, default=None)

    def stream(self, stream: Any) -> int:
        if stream is None:
            return self.current_stream()
        handle = stream_handle(stream)
        if self._device == HOST and handle:
            raise InputError(f"stream={stream!r} was given, but the arrays are on the host, which has no streams")
        return handle

    def run(self, arrays: list[Any], addresses: list[int], stream: Any) -> Any:
        handle = self.stream(stream)
        given = self._allocate(arrays, addresses, handle)
        launches, _workspace = self.ready(addresses, handle)
        for launch in launches:
            launch()
        return self.result(arrays, given)

    def bind(self, arrays: list[Any], addresses: list[int], stream: Any) -> "Launch":
        handle = self.stream(stream)
        given = self._allocate(arrays, addresses, handle)
        return Launch(self, arrays, given, addresses, None if stream is None else handle)

    def ready(self, addresses: list[int], stream: int) -> tuple[list[Callable[[], None]], Workspace]:
        """The launches, which hold good while the workspace is kept."""
        launcher, workspace = self.launcher, NO_WORKSPACE
        if self.scratch_bytes is not None:
            workspace = launcher.workspace(self._library, stream, self.scratch_bytes)
        addresses = [*addresses, workspace.scratch, workspace.counters, 0]
        steps = self._steps
        return [launcher.ready(s.record(addresses), stream, partial(s.buffers, addresses)) for s in steps], workspace

    def result(self, arrays: list[Any], given: int) -> Any:
        def pick(view: View) -> Any:
            return arrays[view.slot] if view.slot < given else self._library.export(arrays[view.slot], arrays[0])

        returned = self._returned
        return returned and (pick(returned) if isinstance(returned, View) else tuple(map(pick, returned)))

    @property
    def exports_copies(self) -> bool:
        return self._library.export_may_copy

    def _allocate(self, arrays: list[Any], addresses: list[int], stream: int) -> int:
        """Appends the results to the caller's arrays, and returns how many those were."""
        given = len(arrays)
        for allocate in self._allocators:
            arrays.append(allocate(stream))
            addresses.append(self._library.address(arrays[-1]))
        return given


class Launch:
    """A bound call. Each `launch()` runs it on what the arrays hold by then, and returns the same result arrays."""

    def __init__(self, recipe: Recipe, arrays: list[Any], given: int, addresses: list[int], stream: int | None) -> None:
        self._recipe, self._arrays, self._given, self._addresses = recipe, arrays, given, addresses
        self._stream = recipe.current_stream if stream is None else lambda: stream
        self._queue = recipe.launcher.queue
        self._ready: dict[Hashable, tuple[list[Callable[[], None]], Workspace]] = {}
        self._result = None if recipe.exports_copies else recipe.result(arrays, given)

    def __call__(self, stream: Any = None) -> Any:
        handle = self._stream() if stream is None else self._recipe.stream(stream)
        queue = self._queue(handle)
        ready = self._ready.get(queue)
        if ready is None:
            ready = self._recipe.ready(self._addresses, handle)
            if queue is not None and len(self._ready) < _QUEUES_KEPT:
                self._ready[queue] = ready
        for launch in ready[0]:
            launch()
        return self._recipe.result(self._arrays, self._given) if self._result is None else self._result
