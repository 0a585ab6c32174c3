"""Checks of the stand-ins' arguments that no kernel of ours gets to see."""

from torch import Tensor

from xqajit.errors import InputError

_PLAIN = frozenset([bool, int, float, type(None)])


def refuse_broadcast(name: str, result: Tensor) -> None:
    """Refuses a broadcast tensor that the call would write.

    Our kernels check only what they write themselves, and a refused call must have written nothing.
    """
    if any(size > 1 and not stride for size, stride in zip(result.shape, result.stride(), strict=True)):
        raise InputError(f"{name} is broadcast, with strides {list(result.stride())}, so it cannot be written")


def as_tokens(out: Tensor, beside: str) -> Tensor:
    """Views `out [B, S, ...]` as `[B·S, ...]`. A copy would not pass on what the call writes."""
    if out.numel() and 1 not in out.shape[:2] and out.stride(0) != out.shape[1] * out.stride(1):
        raise InputError(
            f"out has strides {list(out.stride())}; with {beside}, all its tokens must be equally far apart"
        )
    return out.flatten(0, 1)


def require_scalars(**options: object) -> None:
    """Refuses an array or a word in place of a flag.

    Peers take any number for a flag. An array is most likely an argument in another release's position.
    """
    for name, value in options.items():
        if type(value) not in _PLAIN and (isinstance(value, str) or getattr(value, "ndim", 0) > 0):
            raise InputError(f"{name} must be a flag or a number, not {type(value).__name__}")
