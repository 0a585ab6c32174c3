"""CuPy, imported at the first GPU launch because it takes seconds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from xqajit.errors import DeviceError


@cache
def import_cupy() -> Any:
    # CuPy creates its cache folder on import, and fails where it cannot. We load cubins and never use that folder.
    home = os.path.expanduser("~")
    folder = os.path.join(home, ".cupy", "kernel_cache")
    if "CUPY_CACHE_DIR" not in os.environ and not (os.path.isdir(folder) or os.access(home, os.W_OK)):
        os.environ.update(CUPY_CACHE_DIR=os.sep, CUPY_CACHE_IN_MEMORY="1")  # so the program's own kernels work too
    try:
        return import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            "launching on a GPU needs CuPy: install xqajit with the extra cu13 (driver 580 or later) "
            f"or cu12 (driver 525 or later), as in pip install '.[cu13]'. Importing it failed with: {error}"
        ) from error


class StreamHandle:
    """A stream that is not ours, in the form that CuPy reads."""

    __slots__ = ("ptr",)

    def __init__(self, handle: int) -> None:
        self.ptr = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr


@contextmanager
def on_device(ordinal: int) -> Iterator[None]:
    """Makes the device current, with a context, which a new thread lacks even where the device is its current one.

    Choosing a device binds its primary context. So a caller's own, such as a green context, is used where it is on
    that device, and is current again afterwards in any case.
    """
    cuda = import_cupy().cuda
    is_current = cuda.runtime.getDevice() == ordinal  # first, since it also starts the driver
    callers = cuda.driver.ctxGetCurrent()
    try:
        if callers and is_current:
            yield
        else:
            with cuda.Device(ordinal) as device:
                device.use()
                yield
    finally:
        if callers:
            cuda.driver.ctxSetCurrent(callers)


@contextmanager
def on_stream(device: int, handle: int) -> Iterator[None]:
    """CuPy's pool reuses a block in the order of the stream that was current when it was taken."""
    with on_device(device), import_cupy().cuda.Stream.from_external(StreamHandle(handle)):
        yield
