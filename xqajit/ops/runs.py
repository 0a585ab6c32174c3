"""Sizes for the kernels that move runs of elements, as templates/common/runs.cuh does."""

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.ops.checks import INT_MAX
from xqajit.runtime.view import View

RUN_BYTES = 16


def width(dtype: str) -> int:
    """Returns the elements in the widest access."""
    return RUN_BYTES // dtypes.itemsize(dtype)


def are_wide(*views: View | None) -> bool:
    """Tells whether every row of these arrays is a whole number of aligned 16-byte runs."""
    return all(view.alignment == RUN_BYTES and view.shape[-1] % width(view.dtype) == 0 for view in views if view)


def ceil_div(count: int, per_piece: int) -> int:
    return -(-count // per_piece)


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


def countable(view: View, count: int) -> int:
    """Kernels number their pieces of work in 32 bits, and only addresses in 64."""
    if count > INT_MAX:
        raise InputError(f"{view.name} has shape {list(view.shape)}, too large for one call; pass it in parts")
    return count
