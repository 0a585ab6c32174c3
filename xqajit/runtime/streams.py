"""Stream handles, and those that do not mean one queue."""

import sys
import threading
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from xqajit.errors import InputError
from xqajit.runtime.cupy_import import import_cupy, on_device

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # 0 is the legacy stream too


def this_thread() -> int:
    """Tells per-thread streams apart. Python's own number goes to the next thread, while this one's work may run."""
    return threading.get_native_id()


_spare_streams: defaultdict[int, list[Any]] = defaultdict(list)  # Threads that have ended left these, by device.


class _Leases(dict[int, Any]):
    """Holds a thread's own streams, by device. When it ends they go to later threads, with their pooled memory."""

    def __init__(self) -> None:
        self._thread = this_thread()

    def __del__(self) -> None:
        if sys.is_finalizing() or this_thread() != self._thread:  # The latter is the case after a fork.
            return
        for device, stream in self.items():
            order(device, PER_THREAD_STREAM, stream.ptr)
            _spare_streams[device].append(stream)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.leases = _Leases()


_thread = _Thread()


def threads_own_stream(device: int) -> int:
    """Returns a stream that no other living thread knows."""
    leases = _thread.leases
    if device not in leases:
        leases[device] = _spare_or_new_stream(device)
    return leases[device].ptr


def _spare_or_new_stream(device: int) -> Any:
    cuda = import_cupy().cuda
    with on_device(device):
        if not cuda.runtime.streamIsCapturing(PER_THREAD_STREAM):  # A capture cannot wait for earlier work.
            with suppress(IndexError):
                stream = _spare_streams[device].pop()
                order(device, stream.ptr, PER_THREAD_STREAM)  # The earlier thread's work may still use the memory.
                return stream
        return cuda.Stream(non_blocking=True)


def order(device: int, first: int, then: int) -> None:
    """Makes the later work of the stream `then` wait for what `first` holds now."""
    cuda = import_cupy().cuda
    with on_device(device):
        event = cuda.Event(disable_timing=True)
        cuda.runtime.eventRecord(event.ptr, first)
        cuda.runtime.streamWaitEvent(then, event.ptr)


def stream_handle(stream: Any) -> int:
    if isinstance(stream, int | np.integer) and not isinstance(stream, bool) and 0 <= stream < 2**63:
        return int(stream)
    if hasattr(stream, "cuda_stream"):  # torch
        return int(stream.cuda_stream)
    if hasattr(stream, "__cuda_stream__"):  # CuPy, cuda.core, Numba
        return int(stream.__cuda_stream__()[1])
    if type(stream).__name__ in ("CUstream", "cudaStream_t"):  # cuda.bindings
        return int(stream)
    raise InputError(f"stream={stream!r} must be a CUDA stream object or its integer handle")
