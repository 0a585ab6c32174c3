"""What an op knows about an array: everything but its address and its contents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from xqajit import dtypes
from xqajit.errors import InputError


@dataclass(frozen=True, repr=False)
class View:
    name: str
    address_index: int  # into the list of a call's addresses
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements; 0 on an axis that is never stepped along
    dtype: str
    address_alignment: int = 16  # the largest power of two, up to 16, that divides the address
    writable: bool = True

    def __repr__(self) -> str:
        """Describes the array as error messages show it."""
        return f"an array of shape {list(self.shape)}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return dtypes.itemsize(self.dtype)

    @property
    def byte_strides(self) -> list[int]:
        itemsize = self.itemsize
        return [stride * itemsize for stride in self.strides]

    @property
    def alignment(self) -> int:
        """Returns the largest power of two, up to 16, that divides the address of every row."""
        return alignment_of(self.address_alignment, *self.byte_strides[:-1])

    @property
    def span(self) -> tuple[int, int]:
        """Returns the offsets from the address to the lowest byte, and to the end of the highest."""
        if not self.size:
            return 0, 0
        ends = [0, self.itemsize]
        for size, stride in zip(self.shape, self.strides, strict=True):
            ends[bool(stride > 0)] += (size - 1) * (stride * self.itemsize)
        return ends[0], ends[1]


def alignment_of(*offsets: int) -> int:
    """Returns the largest power of two, up to 16, that divides them all."""
    bits = reduce(or_, offsets, 16)
    return bits & -bits


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape))


def not_an_array(name: str, value: object) -> InputError:
    kind = "a list or tuple" if isinstance(value, list | tuple) else type(value).__name__  # ops get both as tuples
    return InputError(f"{name} must be a NumPy, CuPy, PyTorch or DLPack array, not {kind}")


def array(
    name: str,
    value: object,
    types: Sequence[str],
    shape: Sequence[int | str] | None = None,
    *,
    written: bool = False,
    any_strides: bool = False,
) -> View:
    """Checks an array argument. A string in `shape` names an axis of any size."""
    if not isinstance(value, View):
        raise not_an_array(name, value)
    if value.dtype not in types:
        raise InputError(f"{name} has type {value.dtype}; it must be {' or '.join(types)}")
    if shape is not None and not _matches(value.shape, shape):
        raise InputError(f"{name} has shape {list(value.shape)}; it must be [{', '.join(map(str, shape))}]")
    if not any_strides and value.size and value.ndim and value.shape[-1] > 1 and value.strides[-1] != 1:
        raise InputError(f"{name} has a stride of {value.strides[-1]} on its last axis, which must be contiguous")
    if written and not value.writable:
        raise InputError(f"{name} is read-only, and this call writes to it")
    if (
        written
        and value.size
        and any(size > 1 and not step for size, step in zip(value.shape, value.strides, strict=True))
    ):
        raise InputError(f"{name} is broadcast (it has a stride of 0), and this call writes to it")
    return value


def _matches(actual: Sequence[int], wanted: Sequence[int | str]) -> bool:
    return len(actual) == len(wanted) and all(isinstance(w, str) or a == w for a, w in zip(actual, wanted, strict=True))
