"""A call's `positions`, which for M-RoPE may have a first axis of 3."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xqajit.errors import InputError
from xqajit.ops import indices
from xqajit.ops.rope.axes import AXES
from xqajit.ops.rope.frequencies import Rope
from xqajit.ops.rope.tables import RopeTables
from xqajit.runtime.params import Block, member
from xqajit.runtime.view import View, array

_PAIRS_PER_WORD, _MOST_PAIRS = 16, 256


class Axes(Block):
    axis_stride: int = member("i64")
    pair_axes: Sequence[int] = member("u32", _MOST_PAIRS // _PAIRS_PER_WORD)  # two bits for each pair


class Positions(NamedTuple):
    view: View | None = None
    axes: Axes | None = None  # only where there are three, since equal ones need no more than plain RoPE's kernel

    @property
    def first_axis(self) -> View | None:
        view = self.view
        return replace(view, shape=view.shape[1:], strides=view.strides[1:]) if view and self.axes else view

    @classmethod
    def of(cls, value: object, rope: Rope | RopeTables | None, tokens: Sequence[int]) -> "Positions":
        """Checks a call's positions. `tokens` is the shape of one axis's positions."""
        if rope is None:
            return cls()
        axes = rope.axes if isinstance(rope, Rope) else None
        if not isinstance(value, View) or value.shape != (AXES, *tokens):
            if axes and isinstance(value, View) and value.shape != tuple(tokens):
                raise InputError(
                    f"positions has shape {list(value.shape)}; it must be {[*tokens]} or {[AXES, *tokens]}"
                )
            return cls(array("positions", value, indices.TYPES, tokens))
        if not axes:
            raise InputError(
                f"positions has shape {list(value.shape)}, but rope has no axes; pass Rope(..., axes=) or {[*tokens]}"
            )
        view = array("positions", value, indices.TYPES)
        return cls(view, Axes(axis_stride=view.strides[0], pair_axes=_packed(axes)))


def _packed(axes: Sequence[int]) -> list[int]:
    """Further pairs lie beyond the widest head, which the call's spec refuses."""
    words = (axes[first : first + _PAIRS_PER_WORD] for first in range(0, _MOST_PAIRS, _PAIRS_PER_WORD))
    return [sum(axis << 2 * pair for pair, axis in enumerate(word)) for word in words]
