"""A kernel's argument struct. One definition gives the CUDA text and the bytes, so the two cannot differ."""

import dataclasses
import struct
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, dataclass_transform

import numpy as np

from xqajit.errors import InputError
from xqajit.runtime.counts import peek
from xqajit.runtime.formula import deferred
from xqajit.runtime.view import View

_SCALARS = {"i64": "q", "u64": "Q", "int": "i", "u32": "I", "float": "f"}  # as both struct and NumPy spell them
Strides = Sequence[int]


def member(kind: "str | type[Block]", count: int | str | None = None, *, name: str | None = None) -> Any:
    """Returns a field of a `Block`, with its C type.

    `count` makes an array; a word there is a size that `Params` is given.

    `kind` may be another block, whose own members then have a `name` such as "{}_stride" around this field's.
    """
    return dataclasses.field(metadata={"kind": kind, "count": count, "name": name})


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(member,))
class Block:
    """One feature's part of the struct: the class gives its C members, and an instance their values."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


class _Member(NamedTuple):
    name: str
    kind: str
    length: int | None
    block: type[Block]
    path: str  # from the block to the value

    @property
    def is_pointer(self) -> bool:
        return self.kind.endswith("*")

    @property
    def code(self) -> str:
        return "Q" if self.is_pointer else _SCALARS[self.kind]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((f"<{self.code}", (self.length,)) if self.length else f"<{self.code}")

    def values(self, block: Block) -> list[Any]:
        """Returns the member's values, one for each element."""
        given = attrgetter(self.path)(block)
        if isinstance(given, np.ndarray | np.generic):
            given = given.tolist()
        values = [*given, *[None if self.is_pointer else 0] * (self.length - len(given))] if self.length else [given]
        if not self.is_pointer:
            try:
                struct.pack(f"<{self.length or 1}{self.code}", *map(peek, values))
            except (struct.error, OverflowError):
                raise InputError(f"{self.name}={given} does not fit the kernel's `{self}`") from None
        return values

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" + (f"[{self.length}]" if self.length else "")


def _members(block: Any, sizes: dict[str, int], outer: str = "") -> Iterator[_Member]:
    for field in dataclasses.fields(block):
        kind, count, pattern = (field.metadata[key] for key in ("kind", "count", "name"))
        name = pattern.format(outer) if pattern else field.name
        if isinstance(kind, str):
            yield _Member(name, kind, sizes[count] if isinstance(count, str) else count, block, field.name)
        else:
            for inner in _members(kind, sizes, name):
                yield inner._replace(block=block, path=f"{field.name}.{inner.path}")


class Params:
    """The struct of these blocks: pointers, then wider types first, and else by name, whichever block they are in."""

    def __init__(self, *blocks: type[Block], **sizes: int) -> None:
        self._blocks = blocks
        members = [each for block in blocks for each in _members(block, sizes)]
        self._members = sorted(members, key=lambda each: (not each.is_pointer, -each.dtype.alignment, each.name))
        self.dtype = np.dtype([(each.name, each.dtype) for each in self._members], align=True)
        self.pointer_block = struct.Struct(f"<{sum(each.length or 1 for each in members if each.is_pointer)}Q")
        scalars = "<" + "".join(each.code * (each.length or 1) for each in self._members if not each.is_pointer)
        padding = self.dtype.itemsize - self.pointer_block.size - struct.calcsize(scalars)
        self._scalars = struct.Struct(scalars + "x" * padding)

    def cuda(self) -> str:
        members = "".join(f"  {each};\n" for each in self._members)
        check = f'static_assert(sizeof(Params) == {self.dtype.itemsize}, "the host packs another size");'
        return f"struct Params {{\n{members}}};\n{check}"

    def pack(self, blocks: Iterable[Block | None]) -> tuple[list[View | None], bytes]:
        """Returns the pointers' views, and the bytes that follow them. A short array is filled up with zeros."""
        given = self._by_type(blocks)
        values = [value for each in self._members for value in each.values(given[each.block])]
        pointers = self.pointer_block.size // 8
        return values[:pointers], deferred(self._scalars.pack, *values[pointers:])

    def _by_type(self, blocks: Iterable[Block | None]) -> dict[type[Block], Block]:
        """Indexes the blocks by their class. None stands for a feature that is off."""
        present = list(filter(None, blocks))
        given = {type(block): block for block in present}
        if len(given) != len(present) or given.keys() != set(self._blocks):
            wanted, got = (sorted(kind.__name__ for kind in kinds) for kinds in (self._blocks, map(type, present)))
            raise TypeError(f"the kernel takes the blocks {wanted}, and was given {got}")
        return given
