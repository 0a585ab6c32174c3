"""Dense products by the arrays' own library, on the caller's stream."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from xqajit.errors import InputError
from xqajit.runtime.cupy_import import import_cupy, on_stream
from xqajit.runtime.libraries import LIBRARY_OF, CuPy, NumPy, Torch, stream_handle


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
        torch, switch = sys.modules["torch"], nullcontext()
        if x.is_cuda and stream is not None:
            handle = stream_handle(stream)
            chosen = torch.cuda.ExternalStream(handle, x.device) if handle else torch.cuda.default_stream(x.device)
            switch = torch.cuda.stream(chosen)
        # Our kernels have no gradients, and take every array in x's type.
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False), switch:
            yield
    elif isinstance(library, CuPy):
        device = x.device.id
        with on_stream(device, library.current_stream(device)() if stream is None else stream_handle(stream)):
            yield
    else:
        yield


def linear(x: Any, weight: Any) -> Any:
    if weight.ndim == 3 and isinstance(LIBRARY_OF[type(x)], CuPy):  # its batched product fails in bfloat16
        return import_cupy().stack([linear(*pair) for pair in zip(x, weight, strict=True)])
    product = x @ weight.swapaxes(-1, -2)
    return product if product.dtype == x.dtype else product.astype(x.dtype)  # NumPy widens bfloat16
