"""Runs calls on host arrays on a GPU, so that one test or case serves the emulator and the hardware."""

import ctypes
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from xqajit.errors import KernelFault
from xqajit.jit.engine import Engine
from xqajit.runtime.cupy_import import import_cupy
from xqajit.runtime.gpu import gpu_launcher
from xqajit.runtime.launcher import HostMemoryLauncher, Launcher
from xqajit.runtime.libraries import HOST
from xqajit.runtime.record import Program, Step
from xqajit.runtime.view import View

_MARGIN = 256  # around each copy; also cudaMalloc's alignment, so a copy can be aligned as its original is
_POISON = 0xFF  # NaN in every float type
_TIMED_REPLAYS, _LAUNCHES_PER_REPLAY = 5, 10


class _Region:
    """Overlapping host arrays and their one copy on the GPU."""

    def __init__(self, views: list[View], start: int, end: int, fresh: bool) -> None:
        self.views, self._start, self._lead = views, start, _MARGIN + start % _MARGIN
        self._host = np.frombuffer(memoryview((ctypes.c_uint8 * (end - start)).from_address(start)), np.uint8)
        self._sent = np.full(self._lead + end - start + _MARGIN, _POISON, np.uint8)
        if not fresh:
            self._sent[self._lead : -_MARGIN] = self._host
        self._device = import_cupy().empty(self._sent.shape, np.uint8)
        self._device.set(self._sent)

    def relocate(self, address: int) -> int:
        return self._device.data.ptr + self._lead + address - self._start

    def copy_back(self, written: frozenset[int]) -> None:
        received, names = self._device.get(), " and ".join(view.name for view in self.views)
        if (received[: self._lead] != _POISON).any() or (received[-_MARGIN:] != _POISON).any():
            raise KernelFault(f"the kernel wrote outside {names}")
        if any(view.address_index in written for view in self.views):
            self._host[:] = received[self._lead : -_MARGIN]
        elif not np.array_equal(received, self._sent):
            raise KernelFault(f"the kernel wrote to {names}, which it may only read")


def _regions(step: Step, addresses: Sequence[int]) -> list[_Region]:
    groups: list[tuple[list[View], int, int]] = []
    for view in sorted(step.views, key=lambda view: addresses[view.address_index] + view.span[0]):
        if not view.size:
            continue
        start, end = (addresses[view.address_index] + offset for offset in view.span)
        if groups and start < groups[-1][2]:
            members, start, reached = groups.pop()
            groups.append(([*members, view], start, max(end, reached)))
        else:
            groups.append(([view], start, end))
    return [_Region(views, start, end, step.starts_afresh(views[0])) for views, start, end in groups]


class _MirrorLauncher(HostMemoryLauncher):
    def __init__(self, ordinal: int, sm_count: int | None) -> None:
        self._gpu, self._cuda = gpu_launcher(ordinal), import_cupy().cuda
        with self._cuda.Device(ordinal) as self._device:
            self._stream = self._cuda.Stream(non_blocking=True)
        self.arch, self.sm_count = self._gpu.arch, sm_count or self._gpu.sm_count
        self.seconds: list[float] | None = None

    def load(self, program: Program) -> None:
        self._gpu.load(program)

    def _run(self, step: Step, addresses: Sequence[int]) -> None:
        with self._device, self._stream as stream:
            regions, moved = _regions(step, addresses), list(addresses)
            for region in regions:
                for view in region.views:
                    moved[view.address_index] = region.relocate(addresses[view.address_index])
            launch = self._gpu.ready(step, moved, stream.ptr)
            launch()
            stream.synchronize()
            for region in regions:
                region.copy_back(step.written)
            if self.seconds is not None:
                self.seconds.append(self._time(launch, stream))

    def _time(self, launch: Callable[[], None], stream: Any) -> float:
        stream.begin_capture()
        for _ in range(_LAUNCHES_PER_REPLAY):
            launch()
        graph, milliseconds = stream.end_capture(), []
        for _ in range(_TIMED_REPLAYS):
            start = stream.record()
            graph.launch(stream)
            end = stream.record()
            end.synchronize()
            milliseconds.append(self._cuda.get_elapsed_time(start, end))
        return statistics.median(milliseconds) / 1000 / _LAUNCHES_PER_REPLAY


class MirrorEngine(Engine):
    """For each launch on host arrays it copies them to a GPU, with their strides, alignment and aliasing, and back.

    Scratch starts as NaN there, and a write to an input or just outside an array is a `KernelFault`.
    With `sm_count`, grids are sized as if the GPU had so few SMs, and each block of a small case has much to do.
    """

    def __init__(self, *arguments: Any, device: int = 0, sm_count: int | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._mirror = _MirrorLauncher(device, sm_count)
        self.arch, self.sm_count = self._mirror.arch, self._mirror.sm_count

    @contextmanager
    def timing(self) -> Iterator[list[float]]:
        """Collects each launch's seconds on the GPU, from repeats on its copies. Small arrays stay in L2 for those."""
        self._mirror.seconds = []
        try:
            yield self._mirror.seconds
        finally:
            self._mirror.seconds = None

    def _launcher_for(self, device: int) -> Launcher:
        return self._mirror if device == HOST else super()._launcher_for(device)
