"""The launcher for device arrays: CuPy raw modules, on the caller's device and stream."""

import itertools
import os
import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

from xqajit.runtime import driver
from xqajit.runtime.cupy_import import StreamHandle, import_cupy
from xqajit.runtime.launcher import Buffers, Workspace
from xqajit.runtime.libraries import Library
from xqajit.runtime.record import COUNTER_BYTES, LaunchRecord, Program

_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_QUEUES_PER_SLAB = 64
_module_numbers = itertools.count()


class GpuLauncher:
    def __init__(self, ordinal: int) -> None:
        self._cupy = import_cupy()
        self._runtime = self._cupy.cuda.runtime
        self._ordinal = ordinal
        device = self._cupy.cuda.Device(ordinal)
        self.arch = f"sm_{device.compute_capability}"
        self.sm_count = int(device.attributes["MultiProcessorCount"])
        self._lock = threading.Lock()
        self._functions: dict[str, Any] = {}
        self._free_counters: list[int] = []
        self._counters: dict[Hashable, int] = {}
        self._workspaces: dict[Hashable, Workspace] = {}
        self._captured: list[Workspace] = []

    def queue(self, stream: int) -> Hashable | None:
        if stream <= _LEGACY_STREAM:
            return 0
        if self._runtime.streamIsCapturing(stream):
            return None
        return (stream, threading.get_ident()) if stream == _PER_THREAD_STREAM else stream

    def workspace(self, library: Library, stream: int, scratch_bytes: int) -> Workspace:
        queue = self.queue(stream)
        capturing = queue is None
        if capturing:
            # Graphs may replay side by side, even those captured on one stream.
            queue = (stream, "capture", driver.capture_id(stream))
        known = self._workspaces.get(queue)
        if known and known.scratch_bytes >= scratch_bytes:
            return known
        with self._lock, self._cupy.cuda.Device(self._ordinal), driver.relaxed_capture():
            if queue not in self._counters:
                self._counters[queue] = self._zeroed_counters()
            scratch = library.allocator((scratch_bytes,), "uint8", self._ordinal)(stream)
            workspace = Workspace(library.address(scratch), self._counters[queue], scratch_bytes, scratch)
            if capturing and library.allocator_knows_graphs:
                return workspace
            if capturing:
                self._captured.append(workspace)  # nothing tells us when the graph dies
            self._workspaces[queue] = workspace
        return workspace

    def ready(self, record: LaunchRecord, stream: int, buffers: Buffers) -> Callable[[], None]:
        program, grid = record.program, record.grid
        function = self._functions.get(program.key) or self._load(program)
        arguments: tuple[np.ndarray, ...] = (np.frombuffer(record.params, program.params_dtype),)
        if record.tensor_maps:
            with self._cupy.cuda.Device(self._ordinal):
                arguments += tuple(map(driver.encode_tensor_map, record.tensor_maps))
        block, shared_bytes, handle = (program.threads, 1, 1), program.dynamic_shared_bytes, StreamHandle(stream)
        current_device, ordinal = self._runtime.getDevice, self._ordinal

        def launch() -> None:
            if current_device() == ordinal:
                function(grid, block, arguments, shared_bytes, handle)
            else:
                with self._cupy.cuda.Device(ordinal):
                    function(grid, block, arguments, shared_bytes, handle)

        return launch

    def load(self, program: Program) -> None:
        if program.key not in self._functions:
            self._load(program)

    def _load(self, program: Program) -> Any:
        # RawModule takes a path, and the file system may be read-only, so the cubin goes in a file in memory.
        with (
            open(os.memfd_create("xqajit"), "wb") as file,
            self._cupy.cuda.Device(self._ordinal),
            driver.relaxed_capture(),
        ):
            file.write(program.cubin)
            file.flush()
            kernel = self._cupy.RawModule(path=_fresh_path(file.fileno())).get_function(program.entry)
            kernel.max_dynamic_shared_size_bytes = program.dynamic_shared_bytes
            return self._functions.setdefault(program.key, kernel.kernel)

    def _zeroed_counters(self) -> int:
        if not self._free_counters:
            # Zeroed on a stream of our own, so that no graph records it and none of the caller's work is awaited.
            size, side = _QUEUES_PER_SLAB * COUNTER_BYTES, self._cupy.cuda.Stream(non_blocking=True)
            slab = self._runtime.malloc(size)
            self._runtime.memsetAsync(slab, 0, size, side.ptr)
            side.synchronize()
            self._free_counters += range(slab, slab + size, COUNTER_BYTES)
        return self._free_counters.pop()


def _fresh_path(descriptor: int) -> str:
    """A path to an open file that no earlier module had: CuPy memoises by path, and descriptors are reused."""
    detour = "".join("./" if bit == "1" else "/" for bit in f"{next(_module_numbers):b}")
    return f"/proc/self/fd/{detour}{descriptor}"


@cache
def gpu_launcher(ordinal: int) -> GpuLauncher:
    return GpuLauncher(ordinal)
