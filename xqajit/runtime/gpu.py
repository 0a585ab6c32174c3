"""The launcher for device arrays: CuPy raw modules, on the caller's device and stream."""

import itertools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from xqajit.emulator import TensorMap
from xqajit.errors import DeviceError
from xqajit.runtime import driver
from xqajit.runtime.cupy_import import StreamHandle, import_cupy, on_device
from xqajit.runtime.launcher import ScratchNeed, Workspace
from xqajit.runtime.libraries import LEGACY_STREAM, PER_THREAD_STREAM
from xqajit.runtime.record import Program, Step
from xqajit.runtime.workspaces import Workspaces

_TENSOR_MAPS_KEPT = 4096
_ADVICE = "`xqajit doctor` checks the driver against the installed packages"
_module_numbers = itertools.count()


class GpuLauncher:
    """CuPy's errors are all RuntimeErrors, and leave here as DeviceErrors."""

    def __init__(self, ordinal: int) -> None:
        self._cupy = import_cupy()
        self._runtime = self._cupy.cuda.runtime
        self._ordinal, device = ordinal, self._cupy.cuda.Device(ordinal)
        try:
            # CuPy's own copy of the runtime starts here, perhaps while another library captures a graph.
            with on_device(ordinal), driver.relaxed_capture():
                self.arch = f"sm_{device.compute_capability}"
                self.sm_count: int = device.attributes["MultiProcessorCount"]
        except RuntimeError as error:
            raise DeviceError(f"GPU {ordinal} cannot be used: {error}. {_ADVICE}") from error
        self._workspaces = Workspaces(ordinal)
        self._functions: dict[str, tuple[Any, np.dtype]] = {}
        self._tensor_map = lru_cache(_TENSOR_MAPS_KEPT)(self._encode)

    def load(self, program: Program) -> None:
        if program.key not in self._functions:
            self._load(program)

    def queue(self, stream: int) -> Hashable | None:
        if stream <= LEGACY_STREAM:
            return 0
        try:
            if self._runtime.streamIsCapturing(stream):
                return None
        except RuntimeError as error:
            raise DeviceError(f"stream {stream:#x} cannot be used: {error}") from error
        return (stream, threading.get_ident()) if stream == PER_THREAD_STREAM else stream

    def workspace(self, need: ScratchNeed, stream: int, kept: bool) -> Workspace:
        queue = self.queue(stream)
        if queue is None:
            return self._workspaces.in_capture(need, stream)
        return self._workspaces.in_queue(need, stream, queue, kept)

    def ready(self, step: Step, addresses: Sequence[int], stream: int) -> Callable[[], None]:
        function, opaque = self._functions.get(step.program.key) or self._load(step.program)
        arguments = [np.frombuffer(step.params(addresses), opaque)]
        for slot, tensor_map in step.tensor_maps:
            arguments.append(self._tensor_map(tensor_map, addresses[slot]))
        return partial(self._launch, function, step, arguments, StreamHandle(stream))

    def _launch(self, function: Any, step: Step, arguments: list[np.ndarray], stream: StreamHandle) -> None:
        if self._runtime.getDevice() != self._ordinal:
            with on_device(self._ordinal):
                return self._launch(function, step, arguments, stream)
        program = step.program
        try:
            function(step.grid, (program.threads, 1, 1), arguments, program.dynamic_shared_bytes, stream)
        except RuntimeError as error:
            place = f"GPU {self._ordinal}, stream {stream.ptr:#x}"
            raise DeviceError(f"launching {program.entry} on {place} failed: {error}") from error

    def _encode(self, tensor_map: TensorMap, address: int) -> np.ndarray:
        with on_device(self._ordinal):
            return driver.encode_tensor_map(tensor_map, address)

    def _load(self, program: Program) -> tuple[Any, np.dtype]:
        # RawModule takes a path, and the file system may be read-only, so the cubin goes in a file in memory.
        try:
            with open(os.memfd_create("xqajit"), "wb") as file, on_device(self._ordinal), driver.relaxed_capture():
                file.write(program.cubin)
                file.flush()
                kernel = self._cupy.RawModule(path=_fresh_path(file.fileno())).get_function(program.entry)
                kernel.max_dynamic_shared_size_bytes = program.dynamic_shared_bytes
                function = kernel.kernel
        except RuntimeError as error:
            raise DeviceError(f"loading {program.entry} on GPU {self._ordinal} failed: {error}. {_ADVICE}") from error
        # CuPy lists a struct's fields on every launch, which takes 30 µs for 40 of them, so it is shown none.
        return self._functions.setdefault(program.key, (function, np.dtype(f"V{program.params_dtype.itemsize}")))


def _fresh_path(descriptor: int) -> str:
    """A path to an open file that no earlier module had: CuPy memoises by path, and descriptors are reused."""
    detour = "".join("./" if bit == "1" else "/" for bit in f"{next(_module_numbers):b}")
    return f"/proc/self/fd/{detour}{descriptor}"


@cache
def gpu_launcher(ordinal: int) -> GpuLauncher:
    return GpuLauncher(ordinal)
