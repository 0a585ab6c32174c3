"""The driver calls that CuPy lacks."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

from cuda.bindings import driver as cuda

from xqajit.errors import DeviceError
from xqajit.memory import TensorMap

_TENSOR_MAP_BYTES = 128
_TENSOR_MAPS_SINCE = 12000  # CUDA 12.0
_DEPENDENT_GRAPHS_SINCE = 12030
_LARGE_TENSOR_BIT, _LARGE_TENSOR_BYTES = 85, 128 * 1024
_CONFIGS_KEPT = 4096
_SEMAPHORE_BYTES = 64
_LIBC = ctypes.CDLL(None)
_LIBC.malloc.restype = ctypes.c_void_p


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(cuda, name)(*arguments)
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{name} failed with {status.name}")
    return results


def allows_dependent_launch() -> bool:
    """Any launch may be captured, and an older driver's graphs have no such edges."""
    return _call("cuDriverGetVersion")[0] >= _DEPENDENT_GRAPHS_SINCE


@lru_cache(_CONFIGS_KEPT)  # filling one in takes longer than all the rest of a launch
def launch_config(grid: tuple[int, int, int], threads: int, shared_bytes: int, stream: int, dependent: bool) -> Any:
    """Builds the configuration that `cuLaunchKernelEx` takes."""
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes = shared_bytes
    config.hStream = cuda.CUstream(stream or cuda.CU_STREAM_LEGACY)  # the bindings can be told to read 0 as per-thread
    if dependent:
        attribute = cuda.CUlaunchAttribute()
        attribute.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [attribute], 1
    return config


def capture_of(stream: int) -> tuple[int, Any]:
    """Returns the number of the capture that a capturing stream is in, and its graph."""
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
        """Tells whether the graph is gone. It must not be asked again once it is true."""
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


@cache
def _tensor_map_encoder() -> Callable[..., int]:
    """Returns the driver's own function.

    It wants a map aligned to 64 bytes, and the bindings' wrapper aligns one to 16.
    """
    address, _ = _call("cuGetProcAddress", b"cuTensorMapEncodeTiled", _TENSOR_MAPS_SINCE, 0)
    if not address:
        raise DeviceError("the driver lacks cuTensorMapEncodeTiled, which came with CUDA 12")
    number, pointer = ctypes.c_uint32, ctypes.c_void_p
    return ctypes.CFUNCTYPE(ctypes.c_int, pointer, number, number, *[pointer] * 5, *[number] * 4)(address)


def encode_tensor_map(tensor_map: TensorMap, address: int) -> bytes:
    """Returns the 128 bytes of a map, as a kernel argument. The thread needs a current context."""
    size, rank = _TENSOR_MAP_BYTES, len(tensor_map.dims)
    room = ctypes.create_string_buffer(2 * size)
    encoded = -(-ctypes.addressof(room) // size) * size
    swizzle = f"{tensor_map.swizzle}B" if tensor_map.swizzle else "NONE"
    status = _tensor_map_encoder()(
        encoded,
        getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * tensor_map.itemsize}"),
        rank,
        address,
        (ctypes.c_uint64 * rank)(*tensor_map.dims),
        (ctypes.c_uint64 * rank)(*tensor_map.strides),
        (ctypes.c_uint32 * rank)(*tensor_map.box),
        (ctypes.c_uint32 * rank)(*[1] * rank),
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cuda.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status:
        raise DeviceError(f"cuTensorMapEncodeTiled failed with {cuda.CUresult(status).name} for {tensor_map}")
    return ctypes.string_at(encoded, size)


def mended_for_blackwell(encoded: bytes, tensor_map: TensorMap) -> bytes:
    """Corrects an encoded tensor map for Blackwell.

    The driver may mark a small tensor as large, and a copy from one that is not dense can then fault.

    Driver 595's notes list the fault, and CUTLASS and Triton clear the same bit.
    """
    if tensor_map.span >= _LARGE_TENSOR_BYTES:
        return encoded
    return (int.from_bytes(encoded, "little") & ~(1 << _LARGE_TENSOR_BIT)).to_bytes(len(encoded), "little")
