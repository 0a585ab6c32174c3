"""The array libraries: how each one describes an array, allocates one, and names its current stream."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NoReturn

import numpy as np

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.runtime import dlpack
from xqajit.runtime.cupy_import import import_cupy, on_stream
from xqajit.runtime.streams import LEGACY_STREAM, PER_THREAD_STREAM, threads_own_stream
from xqajit.runtime.view import View, alignment_of, dense_strides

HOST = -1
Shape = tuple[int, ...]
# These are in the library's own terms, since they are read on every call.
Traits = tuple[Any, Hashable, bool]  # type, device and writability
Inspected = tuple[int, Shape, Shape, Traits]  # address, shape, strides (or none, where it is dense) and traits


class Library(ABC):
    strides_in_bytes = False
    export_may_copy = False

    @abstractmethod
    def inspect(self, array: Any, stream: Callable[[], int]) -> Inspected:
        """Reads an array's layout and address. `stream` gives the launch's, for a library that must be told."""

    @abstractmethod
    def allocator(self, shape: Shape, dtype: str, device: int) -> Callable[[int], Any]:
        """Returns a function that makes an uninitialised array for use on a stream."""

    @abstractmethod
    def current_stream(self, device: int) -> Callable[[], int]: ...

    def ordinal(self, name: str, device: Any) -> int:
        return int(device)

    @abstractmethod
    def address(self, allocated: Any) -> int: ...

    def export(self, allocated: Any, like: Any, stream: int) -> Any:
        """Returns an array from `allocator`, last written on `stream`, as the caller's kind."""
        return allocated

    def reserves_for_capture(self, device: int, stream: int) -> bool:
        """Tells whether memory that is allocated and freed on this capturing stream stays the graph's."""
        return False

    def view(
        self, name: str, index: int, address: int, shape: Shape, strides: Shape, traits: Traits
    ) -> tuple[View, int]:
        """Returns the view and the device of an array that was inspected."""
        dtype, device, writable = traits
        shape, dtype, ordinal = tuple(shape), dtypes.name_of(dtype), self.ordinal(name, device)
        if dtype not in dtypes.NUMPY:
            raise InputError(f"{name} has type {dtype}; xqajit takes {', '.join(dtypes.NUMPY)}")
        itemsize = dtypes.itemsize(dtype)
        unit = itemsize if self.strides_in_bytes else 1
        steps = [step if size > 1 else 0 for size, step in zip(shape, strides or dense_strides(shape), strict=True)]
        if 0 in shape:
            address, steps = 0, [0] * len(shape)
        elif not address:
            raise InputError(f"{name} has no memory of its own, as a lazy or wrapped tensor has none")
        if address % itemsize or (unit > 1 and any(step % unit for step in steps)):
            raise InputError(f"{name} is not aligned to its {itemsize}-byte elements")
        strides = tuple(step // unit for step in steps) if unit > 1 else tuple(steps)
        return View(name, index, shape, strides, dtype, alignment_of(address), writable), ordinal


class NumPy(Library):
    strides_in_bytes = True

    def inspect(self, array: Any, stream: Callable[[], int]) -> Inspected:
        return array.ctypes.data, array.shape, array.strides, (array.dtype, HOST, array.flags.writeable)

    def address(self, allocated: Any) -> int:
        return allocated.ctypes.data

    def allocator(self, shape: Shape, dtype: str, device: int) -> Callable[[int], Any]:
        return lambda stream: np.empty(shape, dtypes.NUMPY[dtype])

    def current_stream(self, device: int) -> Callable[[], int]:
        return lambda: 0


class CuPy(Library):
    strides_in_bytes = True

    def inspect(self, array: Any, stream: Callable[[], int]) -> Inspected:
        data = array.data
        return data.ptr, array.shape, array.strides, (array.dtype, data.device_id, True)

    def address(self, allocated: Any) -> int:
        return allocated.data.ptr

    def allocator(self, shape: Shape, dtype: str, device: int) -> Callable[[int], Any]:
        from xqajit.runtime.driver import relaxed_capture  # the driver's bindings take a while to import

        cupy = import_cupy()
        empty, runtime = partial(cupy.empty, shape, dtypes.NUMPY[dtype]), cupy.cuda.runtime

        def allocate(stream: int) -> Any:
            capturing = stream > LEGACY_STREAM and runtime.streamIsCapturing(stream)
            if not capturing and runtime.getDevice() == device and cupy.cuda.get_current_stream().ptr == stream:
                return empty()
            with on_stream(device, stream), relaxed_capture():  # the pool may have to grow
                return empty()

        return allocate

    def current_stream(self, device: int) -> Callable[[], int]:
        current = import_cupy().cuda.get_current_stream
        return lambda: current(device).ptr


class Torch(Library):
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]

    def inspect(self, array: Any, stream: Callable[[], int]) -> Inspected:
        if array.is_neg():
            raise BufferError("it is negated lazily, so its memory has the other sign; pass its resolve_neg()")
        return array.data_ptr(), array.shape, array.stride(), (array.dtype, array.device, True)

    def address(self, allocated: Any) -> int:
        return allocated.data_ptr()

    def reserves_for_capture(self, device: int, stream: int) -> bool:
        return stream == self.current_stream(device)()  # torch captures on its current stream alone

    def ordinal(self, name: str, device: Any) -> int:
        if device.type not in ("cpu", "cuda"):
            raise InputError(f"{name} is on {device}; it must be on the CPU or a CUDA GPU")
        return device.index if device.type == "cuda" else HOST

    def allocator(self, shape: Shape, dtype: str, device: int) -> Callable[[int], Any]:
        torch = self._torch
        place = torch.device("cpu") if device == HOST else torch.device("cuda", device)
        sizes = shape or [()]  # torch parses them faster one by one
        empty = partial(torch.empty, *sizes, dtype=getattr(torch, dtype.replace("e4m3", "e4m3fn")), device=place)
        current = self.current_stream(device)

        def allocate(stream: int) -> Any:
            if stream == current() != PER_THREAD_STREAM:
                return empty()
            with self.on_stream(device, self.pool_of(device, stream)):
                return empty()

        return allocate

    def pool_of(self, device: int, stream: int) -> int:
        """Returns the stream to allocate on, for memory that is used on `stream`.

        torch hands a freed block to the next request with the same handle, but every thread's own stream has one
        handle. Its other allocators know better, and so does a graph's pool.
        """
        cuda = self._torch.cuda
        if stream != PER_THREAD_STREAM or cuda.get_allocator_backend() != "native":
            return stream
        if stream == self.current_stream(device)() and cuda.is_current_stream_capturing():
            return stream
        return threads_own_stream(device)

    def on_stream(self, device: int, stream: int) -> AbstractContextManager[Any]:
        cuda, place = self._torch.cuda, self._torch.device("cuda", device)
        return cuda.stream(cuda.ExternalStream(stream, place) if stream > LEGACY_STREAM else cuda.default_stream(place))

    def current_stream(self, device: int) -> Callable[[], int]:
        if device == HOST:
            return lambda: 0
        # What torch's own generated code calls; torch.cuda.current_stream() builds an object first.
        return partial(self._torch._C._cuda_getCurrentRawStream, device)


class DLPack(Library):
    """Any other producer. NumPy or CuPy allocates for it, and its array-API namespace takes the result over."""

    export_may_copy = True

    def inspect(self, array: Any, stream: Callable[[], int]) -> Inspected:
        address, shape, strides, dtype, device, writable = dlpack.read(array, stream)
        return address, shape, strides or (), (dtype, device, writable)

    def allocator(self, shape: Shape, dtype: str, device: int) -> Callable[[int], Any]:
        return (NumPy() if device == HOST else CuPy()).allocator(shape, dtype, device)

    def address(self, allocated: Any) -> int:
        return allocated.ctypes.data if isinstance(allocated, np.ndarray) else allocated.data.ptr

    def export(self, allocated: Any, like: Any, stream: int) -> Any:
        if not hasattr(like, "__array_namespace__"):
            return allocated
        namespace = like.__array_namespace__()
        if isinstance(allocated, np.ndarray):
            return namespace.asarray(allocated)
        with on_stream(allocated.data.device_id, stream):  # CuPy makes the consumer wait for its current stream
            return namespace.from_dlpack(allocated)

    def current_stream(self, device: int) -> Callable[[], int]:
        return (lambda: 0) if device == HOST else require_stream


def require_stream() -> NoReturn:
    raise InputError("stream= is required: a DLPack producer has no current stream that xqajit can ask for")


class _LibraryOfType(dict[type, Library | None]):
    def __missing__(self, kind: type) -> Library | None:
        # A library that nobody has imported has no arrays, so none is imported here.
        for module, name, library in (
            ("numpy", "ndarray", NumPy),
            ("torch", "Tensor", Torch),
            ("cupy", "ndarray", CuPy),
        ):
            if issubclass(kind, getattr(sys.modules.get(module), name, ())):
                return self.setdefault(kind, library())
        is_producer = hasattr(kind, "__dlpack__") and not issubclass(kind, np.generic)
        return self.setdefault(kind, DLPack() if is_producer else None)


LIBRARY_OF = _LibraryOfType()
