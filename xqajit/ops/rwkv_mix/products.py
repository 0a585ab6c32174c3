"""Dense products by the arrays' own library, on the caller's stream."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from xqajit.errors import InputError
from xqajit.runtime.cupy_import import import_cupy, on_stream
from xqajit.runtime.libraries import LIBRARY_OF, CuPy, NumPy, Torch
from xqajit.runtime.streams import order, stream_handle


def require_one_library(x: Any, weights: Mapping[str, Any]) -> None:
    library = type(LIBRARY_OF[type(x)])
    if library not in (NumPy, CuPy, Torch):
        raise InputError(f"x is a {type(x).__name__}; the dense products need NumPy, CuPy or PyTorch arrays")
    for name, weight in weights.items():
        if (other := LIBRARY_OF[type(weight)]) and type(other) is not library:
            raise InputError(f"weights.{name} is a {type(other).__name__} array and x a {library.__name__} one")


@contextmanager
def ordered_on(x: Any, stream: Any) -> Iterator[None]:
    """Inside, `stream` is the current one of x's library, for its products and our kernels alike."""
    library = LIBRARY_OF[type(x)]
    if isinstance(library, Torch):
        torch = sys.modules["torch"]
        switch = _on_torch_stream(library, x.device.index, stream) if x.is_cuda else nullcontext()
        # Our kernels have no gradients, and take every array in x's type.
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False), switch:
            yield
    elif isinstance(library, CuPy):
        device = x.device.id
        handle = library.current_stream(device)() if stream is None else stream_handle(stream)
        with on_stream(device, handle), _holding_for_graph(device, handle):
            yield
    else:
        yield


def _holding_for_graph(device: int, stream: int) -> AbstractContextManager[None]:
    """CuPy's pool knows of no graph, and would give the products' memory to later arrays while a graph writes it."""
    from xqajit.runtime.driver import relaxed_capture  # the driver's bindings take a while to import
    from xqajit.runtime.gpu import gpu_launcher

    cuda, launcher = import_cupy().cuda, gpu_launcher(device)
    allocator = cuda.get_allocator()

    def allocate(size: int) -> Any:
        with relaxed_capture():  # the pool may have to grow
            memory = allocator(size)
        launcher.hold_for_graph(memory, stream)
        return memory

    return cuda.using_allocator(allocate) if launcher.queue(stream) is None else nullcontext()


@contextmanager
def _on_torch_stream(library: Torch, device: int, stream: Any) -> Iterator[None]:
    """The products allocate on the stream that they run on, so they run on the one whose pool is safe."""
    handle = library.current_stream(device)() if stream is None else stream_handle(stream)
    pool = library.pool_of(device, handle)
    if pool != handle:
        order(device, handle, pool)
    try:
        with nullcontext() if stream is None and pool == handle else library.on_stream(device, pool):
            yield
    finally:
        if pool != handle:
            order(device, pool, handle)


def linear(x: Any, weight: Any) -> Any:
    if weight.ndim == 3 and isinstance(LIBRARY_OF[type(x)], CuPy):  # its batched product fails in bfloat16
        return import_cupy().stack([linear(*pair) for pair in zip(x, weight, strict=True)])
    product = x @ weight.swapaxes(-1, -2)
    return product if product.dtype == x.dtype else product.astype(x.dtype)  # NumPy widens bfloat16
