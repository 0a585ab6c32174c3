"""Reads a DLPack capsule. NumPy and CuPy would do it, but for bfloat16 and fp8."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xqajit.errors import DeviceError, InputError
from xqajit.runtime.streams import LEGACY_STREAM, order

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY = 1
_UNORDERED = -1  # in place of a stream
_TYPES = {
    (0, 8): "int8",
    (0, 16): "int16",
    (0, 32): "int32",
    (0, 64): "int64",
    (1, 8): "uint8",
    (1, 16): "uint16",
    (1, 32): "uint32",
    (2, 16): "float16",
    (2, 32): "float32",
    (2, 64): "float64",
    (4, 16): "bfloat16",
    (6, 8): "bool",
    (10, 8): "float8_e4m3",
    (12, 8): "float8_e5m2",
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (("header", ctypes.c_uint64 * 3), ("flags", ctypes.c_uint64), ("tensor", _Tensor))


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def gpu_of(producer: Any) -> int | None:
    """Returns the producer's GPU, or None for the host."""
    kind, ordinal = producer.__dlpack_device__()
    if kind not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
        raise InputError(f"DLPack device type {int(kind)} is neither the host nor a CUDA GPU")
    return int(ordinal) if kind in (_CUDA, _CUDA_MANAGED) else None


def export_to(producer: Any, gpu: int, stream: int) -> Any:
    """Returns a capsule, with the producer's pending work ordered before `stream`."""
    capturing = stream > LEGACY_STREAM and _is_capturing(gpu, stream)  # a graph cannot wait for work outside it
    with suppress(Exception):  # JAX refuses −1, and TensorFlow any stream, each with an error of its own
        return _export(producer, stream=_UNORDERED if capturing else stream or LEGACY_STREAM)
    capsule = _export(producer, stream=None)  # which stands for the legacy stream
    if stream > LEGACY_STREAM and not capturing:
        order(gpu, LEGACY_STREAM, stream)
    return capsule


def _is_capturing(gpu: int, stream: int) -> bool:
    from xqajit.runtime.gpu import gpu_launcher  # the driver's bindings take a while to import

    try:
        return gpu_launcher(gpu).queue(stream) is None
    except DeviceError:  # the launch reports it, after any fault in the arguments
        return False


def _export(producer: Any, **options: Any) -> Any:
    try:
        return producer.__dlpack__(max_version=(1, 1), copy=False, **options)  # a copy would die with the capsule
    except TypeError:  # the protocol's way to meet a producer from before version 1
        return producer.__dlpack__(**options)


def read(
    producer: Any, stream: Callable[[], int]
) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, str, int, bool]:
    """Returns address, shape, strides in elements (None where dense), type, device (−1 for the host) and
    writability.
    """
    gpu = gpu_of(producer)
    capsule = _export(producer) if gpu is None else export_to(producer, gpu, stream())
    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(_capsule_pointer(capsule, name))
        tensor, writable = versioned.tensor, not versioned.flags & _READ_ONLY
    else:
        tensor, writable = _Tensor.from_address(_capsule_pointer(capsule, name)), True
    dtype = _TYPES.get((tensor.code, tensor.bits * tensor.lanes), f"DLPack type {tensor.code} of {tensor.bits} bits")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    return tensor.data + tensor.byte_offset, shape, strides, dtype, -1 if gpu is None else gpu, writable
