"""Stream handles, and those that do not mean one queue."""

import threading
from functools import cache
from typing import Any

import numpy as np

from xqajit.errors import InputError
from xqajit.runtime.cupy_import import import_cupy, on_device

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # 0 is the legacy stream too


def this_thread() -> int:
    """Tells per-thread streams apart. Python's own number goes to the next thread, while this one's work may run."""
    return threading.get_native_id()


def threads_own_stream(device: int) -> int:
    """Returns a stream that only this thread knows. It is never destroyed, so its handle never means another."""
    return _stream_of(this_thread(), device).ptr


@cache
def _stream_of(thread: int, device: int) -> Any:
    with on_device(device):
        return import_cupy().cuda.Stream(non_blocking=True)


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
