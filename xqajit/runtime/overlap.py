"""Refuses a call that writes bytes which another of its arguments, or another element, also holds."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from xqajit.errors import InputError
from xqajit.runtime.formula import Lazy, deferred
from xqajit.runtime.view import View

_MOST_WORK = 10**6  # of NumPy's search; slices of a dense array take a few steps
_DISTANCES_KEPT, _SEARCHES_KEPT = 64, 4096
_ORIGIN = 1 << 60

_Layout = tuple[str, tuple[int, ...], tuple[int, ...], int]  # name, shape, strides in elements, and item size
_Pair = tuple[int, int, int, int]  # two address indices, and the distances between which their spans meet
_Placing = tuple[int, int, int]  # two address indices and their distance


class Overlaps:
    """The pairs of arguments that must stay apart. Only their addresses are left to check on each call."""

    __slots__ = "_harmless", "_layouts", "_pairs"

    def __init__(
        self, pairs: Sequence[_Pair], harmless: Collection[_Placing], layouts: Callable[[], Sequence[_Layout]]
    ) -> None:
        self._pairs, self._harmless, self._layouts = pairs, set(harmless), layouts

    @classmethod
    def of(cls, given: Sequence[View], written: Collection[int], in_place: Collection[tuple[int, int]]) -> "Overlaps":
        """Finds the pairs that must stay apart.

        `in_place` has the address indices of each output that may take an input's place, and of that input.
        """
        pairs, harmless = [], []
        others = [view for view in given if view.size]
        for target in [view for view in others if view.address_index in written]:
            _require_distinct_elements(target)
            others = [view for view in others if view is not target]
            low, high = target.span
            for other in others:
                start, end = other.span
                pairs.append((target.address_index, other.address_index, low - end, high - start))
                if (target.address_index, other.address_index) in in_place and _rows_coincide(target, other):
                    harmless.append((target.address_index, other.address_index, 0))
        layouts = [(view.name, view.shape, view.strides, view.itemsize) for view in given]
        return deferred(cls, pairs, harmless, Lazy(layouts))

    def check(self, addresses: Sequence[int]) -> None:
        for target, other, low, high in self._pairs:
            distance = addresses[other] - addresses[target]
            if low < distance < high and (target, other, distance) not in self._harmless:
                self._require_apart(target, other, distance)

    def _require_apart(self, target: int, other: int, distance: int) -> None:
        layouts = self._layouts()
        if _share_a_byte(layouts[target], layouts[other], distance):
            name, others_name = layouts[target][0], layouts[other][0]
            raise InputError(
                f"{name} overlaps {others_name}, and this call writes to {name}; give it memory of its own"
            )
        if len(self._harmless) < _DISTANCES_KEPT:
            self._harmless.add((target, other, distance))


def _rows_coincide(first: View, second: View) -> bool:
    """Tells whether each row of one starts where that row of the other does, if the first ones do."""
    return first.shape[:-1] == second.shape[:-1] and first.byte_strides[:-1] == second.byte_strides[:-1]


def _require_distinct_elements(view: View) -> None:
    if _axes_nest(view):
        return
    # Two elements first differ on some axis. Shifted, one has index 0 there and the other a later one.
    shape, strides = tuple(map(int, view.shape)), tuple(map(int, view.strides))
    for axis, size in enumerate(shape[:-1]):
        if size > 1:
            first, rest = ((view.name, (n, *shape[axis + 1 :]), strides[axis:], view.itemsize) for n in (1, size - 1))
            if _share_a_byte(first, rest, strides[axis] * view.itemsize):
                raise InputError(f"{view.name}'s strides make its own rows overlap, and this call writes to it")


def _axes_nest(view: View) -> bool:
    """Tells whether each axis steps over all those with shorter strides. That rules an overlap out for any counts."""
    extent = 1
    axes = [(abs(stride), size) for size, stride in zip(view.shape, view.strides, strict=True) if size > 1]
    for stride, size in sorted(axes, key=lambda axis: axis[0]):
        if stride < extent:
            return False
        extent += (size - 1) * stride
    return True


@lru_cache(maxsize=_SEARCHES_KEPT)  # a cache's interleaved keys and values come again with every new count
def _share_a_byte(first: _Layout, second: _Layout, distance: int) -> bool:
    try:
        return np.shares_memory(_phantom(first, 0), _phantom(second, distance), _MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        raise InputError(
            f"{first[0]} and {second[0]} interleave too irregularly to rule out an overlap; "
            f"give {first[0]} dense memory of its own"
        ) from None


def _phantom(layout: _Layout, offset: int) -> np.ndarray:
    """Returns an array with this layout, which must never be read, nor held where a debugger would print it."""
    _, shape, strides, itemsize = layout
    steps = tuple(stride * itemsize for stride in strides)
    interface = {"data": (_ORIGIN + offset, True), "shape": shape, "strides": steps, "typestr": f"V{itemsize}"}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))
