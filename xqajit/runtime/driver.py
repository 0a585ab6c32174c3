"""The driver calls that CuPy lacks."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda

from xqajit.emulator import TensorMap
from xqajit.errors import DeviceError

_TENSOR_MAP = np.dtype("V128")
_SEMAPHORE_BYTES = 64
_LIBC = ctypes.CDLL(None)
_LIBC.malloc.restype = ctypes.c_void_p


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(cuda, name)(*arguments)
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{name} failed with {status.name}")
    return results


def capture_of(stream: int) -> tuple[int, Any]:
    """The number of the capture that a capturing stream is in, and its graph."""
    _, number, graph, *_ = _call("cuStreamGetCaptureInfo", stream)
    return int(number), graph


class GraphWatch:
    """Tells when a graph, its executable copies and their pending replays are all gone.

    The driver says so from a thread of its own, even as Python exits, so the callback is libc's `sem_post`.
    """

    def __init__(self, graph: Any) -> None:
        self._semaphore = ctypes.c_void_p(_LIBC.malloc(_SEMAPHORE_BYTES))
        _LIBC.sem_init(self._semaphore, 0, 0)
        post = cuda.CUhostFn(ctypes.cast(_LIBC.sem_post, ctypes.c_void_p).value)
        no_sync = int(cuda.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        (token,) = _call("cuUserObjectCreate", self._semaphore.value, post, 1, no_sync)
        _call("cuGraphRetainUserObject", graph, token, 1, int(cuda.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE))

    def ended(self) -> bool:
        """Not to be asked again once it is true."""
        if _LIBC.sem_trywait(self._semaphore):
            return False
        _LIBC.free(self._semaphore)
        return True


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """Lets this thread load modules and allocate while a graph is being captured."""
    (before,) = _call("cuThreadExchangeStreamCaptureMode", cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", before)


def encode_tensor_map(tensor_map: TensorMap, address: int) -> np.ndarray:
    """The 128 bytes of a map, as a kernel argument. The thread needs a current context."""
    (encoded,) = _call(
        "cuTensorMapEncodeTiled",
        getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * tensor_map.itemsize}"),
        len(tensor_map.dims),
        address,
        [cuda.cuuint64_t(size) for size in tensor_map.dims],
        [cuda.cuuint64_t(stride) for stride in tensor_map.strides],
        [cuda.cuuint32_t(size) for size in tensor_map.box],
        [cuda.cuuint32_t(1)] * len(tensor_map.dims),
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(
            cuda.CUtensorMapSwizzle,
            f"CU_TENSOR_MAP_SWIZZLE_{f'{tensor_map.swizzle}B' if tensor_map.swizzle else 'NONE'}",
        ),
        cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return np.frombuffer(ctypes.string_at(encoded.getPtr(), _TENSOR_MAP.itemsize), _TENSOR_MAP)
