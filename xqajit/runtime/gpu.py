"""The launcher for device arrays: CuPy loads the kernels, and the driver launches them on the caller's stream."""

import ctypes
import itertools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from cuda.bindings import driver as cuda

from xqajit.errors import DeviceError
from xqajit.memory import TensorMap
from xqajit.runtime import driver
from xqajit.runtime.cupy_import import import_cupy, on_device
from xqajit.runtime.launcher import ScratchNeed, Workspace
from xqajit.runtime.record import Program, Step
from xqajit.runtime.streams import LEGACY_STREAM, PER_THREAD_STREAM, this_thread
from xqajit.runtime.workspaces import Workspaces

_TENSOR_MAPS_KEPT = 4096
_MFD_CLOEXEC = 1
_FIRST_BLACKWELL = 100
_ADVICE = "`xqajit doctor` checks the driver against the installed packages"
_module_numbers = itertools.count()


class _Thread(threading.local):
    has_context = False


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
                self._is_blackwell = int(device.compute_capability) >= _FIRST_BLACKWELL
                self.sm_count: int = device.attributes["MultiProcessorCount"]
                self._overlaps = driver.allows_dependent_launch()
        except RuntimeError as error:
            raise DeviceError(f"GPU {ordinal} cannot be used: {error}. {_ADVICE}") from error
        self._workspaces = Workspaces(ordinal)
        self._functions: dict[str, tuple[Any, Any]] = {}  # the driver's handle, and CuPy's kernel that owns it
        self._thread, self._launch_kernel = _Thread(), cuda.cuLaunchKernelEx  # CuPy's launch takes no attributes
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
        return (stream, this_thread()) if stream == PER_THREAD_STREAM else stream

    def workspace(self, need: ScratchNeed, stream: int, kept: bool) -> Workspace:
        queue = self.queue(stream)
        if queue is None:
            return self._workspaces.in_capture(need, stream)
        return self._workspaces.in_queue(need, stream, queue, kept)

    def hold_for_graph(self, memory: object, stream: int) -> None:
        if self.queue(stream) is None:
            self._workspaces.hold(memory, stream)

    def ready(self, step: Step, addresses: Sequence[int], stream: int) -> Callable[[], None]:
        program = step.program
        function, _ = self._functions.get(program.key) or self._load(program)
        dependent = self._overlaps and program.dependent
        config = driver.launch_config(step.grid, program.threads, program.dynamic_shared_bytes, stream, dependent)
        arguments = [step.params(addresses)]
        for index, tensor_map in step.tensor_maps:
            arguments.append(self._tensor_map(tensor_map, addresses[index]))
        pointers = _pointer_array(len(arguments))(*arguments)
        return partial(self._launch, program, config, function, pointers)

    def _launch(self, program: Program, config: Any, function: Any, pointers: ctypes.Array[ctypes.c_char_p]) -> None:
        if self._runtime.getDevice() != self._ordinal or not self._thread.has_context:
            with on_device(self._ordinal):
                self._thread.has_context = True
                return self._launch(program, config, function, pointers)
        (status,) = self._launch_kernel(config, function, ctypes.addressof(pointers), 0)
        if status:
            place = f"GPU {self._ordinal}, stream {int(config.hStream):#x}"
            raise DeviceError(f"launching {program.entry} on {place} failed with {status.name}")

    def _encode(self, tensor_map: TensorMap, address: int) -> bytes:
        with on_device(self._ordinal):
            encoded = driver.encode_tensor_map(tensor_map, address)
        return driver.mended_for_blackwell(encoded, tensor_map) if self._is_blackwell else encoded

    def _load(self, program: Program) -> tuple[Any, Any]:
        # RawModule takes a path, and the file system may be read-only, so the cubin goes in a file in memory.
        try:
            with open(_file_in_memory(), "wb") as file, on_device(self._ordinal), driver.relaxed_capture():
                file.write(program.cubin)
                file.flush()
                kernel = self._cupy.RawModule(path=_fresh_path(file.fileno())).get_function(program.entry)
                kernel.max_dynamic_shared_size_bytes = program.dynamic_shared_bytes
                function = cuda.CUfunction(kernel.kernel.ptr)
        except RuntimeError as error:
            raise DeviceError(f"loading {program.entry} on GPU {self._ordinal} failed: {error}. {_ADVICE}") from error
        return self._functions.setdefault(program.key, (function, kernel))


@cache
def _pointer_array(count: int) -> type[ctypes.Array[ctypes.c_char_p]]:
    """Such an array keeps alive the bytes that it points to."""
    return ctypes.c_char_p * count


def _file_in_memory() -> int:
    """Creates a file in memory through libc, since Pythons that are built for an old one, as conda's are, lack
    os.memfd_create.
    """
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"xqajit", _MFD_CLOEXEC)
    if descriptor < 0:
        raise DeviceError(f"no file in memory can be made for a kernel: {os.strerror(ctypes.get_errno())}")
    return descriptor


def _fresh_path(descriptor: int) -> str:
    """Returns a path to an open file that no earlier module had: CuPy memoises by path, and descriptors are reused."""
    detour = "".join("./" if bit == "1" else "/" for bit in f"{next(_module_numbers):b}")
    return f"/proc/self/fd/{detour}{descriptor}"


@cache
def gpu_launcher(ordinal: int) -> GpuLauncher:
    return GpuLauncher(ordinal)
