"""The driver calls that CuPy lacks."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda

from xqajit.emulator import TensorMap
from xqajit.errors import DeviceError

_TENSOR_MAP = np.dtype([("opaque", "<u8", (16,))])


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(cuda, name)(*arguments)
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{name} failed with {status.name}")
    return results


def capture_id(stream: int) -> int:
    """The number of the capture that a capturing stream is in."""
    return int(_call("cuStreamGetCaptureInfo", stream)[1])


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """Lets this thread load modules and allocate while a graph is being captured."""
    (before,) = _call("cuThreadExchangeStreamCaptureMode", cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", before)


@lru_cache(maxsize=4096)
def encode_tensor_map(tensor_map: TensorMap) -> np.ndarray:
    """The 128 bytes of a map, as a kernel argument. They depend on nothing but the map's fields."""
    (encoded,) = _call(
        "cuTensorMapEncodeTiled",
        getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * tensor_map.itemsize}"),
        len(tensor_map.dims),
        tensor_map.address,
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
