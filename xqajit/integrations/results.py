"""Results that torch writes for a stand-in, after our kernel has run."""

from torch import Tensor

from xqajit.errors import InputError


def refuse_broadcast(name: str, result: Tensor) -> None:
    """Our kernels check only what they write themselves, and a refused call must have written nothing."""
    if any(size > 1 and not stride for size, stride in zip(result.shape, result.stride(), strict=True)):
        raise InputError(f"{name} is broadcast, with strides {list(result.stride())}, so it cannot be written")
