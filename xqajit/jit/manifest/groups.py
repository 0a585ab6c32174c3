"""Groups of kernels, which know their size before they are expanded."""

import dataclasses
import difflib
import itertools
import math
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from xqajit.errors import SpecError
from xqajit.jit.op import spec_types
from xqajit.jit.spec import Spec

MAX_KERNELS = 10_000
EVERY_ROW_TILE = "all"

Axes = Mapping[str, Sequence[Any]]  # a list of values for each name; the lists multiply


@dataclass(frozen=True)
class Group:
    where: str  # what an error is blamed on; empty for flags
    axes: Axes

    def size(self) -> int:
        """Returns how many kernels are asked for, without the row tiles and whatever else a model adds."""
        return math.prod(map(len, self.axes.values()))

    def settings(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.axes, values, strict=True)) for values in itertools.product(*self.axes.values()))

    def specs(self) -> Iterable[Spec]:
        raise NotImplementedError


@dataclass(frozen=True)
class KernelGroup(Group):
    """One op's kernels, by their spec's fields."""

    op: str

    def __post_init__(self) -> None:
        fields = dataclasses.fields(spec_type(self.op))
        self._check_names([field.name for field in fields])
        if missing := [f.name for f in fields if f.default is dataclasses.MISSING and f.name not in self.axes]:
            raise SpecError(f"the op {self.op} needs {', '.join(missing)}")

    def specs(self) -> Iterator[Spec]:
        kind = spec_type(self.op)
        # Neither TOML nor a flag has a null. Where a field cannot be None, "none" is one of its own values.
        nullable = [name for name, hint in typing.get_type_hints(kind).items() if type(None) in typing.get_args(hint)]
        for values in self.settings():
            values |= {name: None for name in nullable if values.get(name) == "none"}
            if every_tile := values.get("max_q_len") == EVERY_ROW_TILE:
                del values["max_q_len"]
            for spec in self._variants(kind(**values)):
                yield from spec.row_tile_variants() if every_tile else [spec]

    def _check_names(self, names: list[str]) -> None:
        require_known(self.axes, names, f"field of the op {self.op}")

    def _variants(self, spec: Spec) -> Iterable[Any]:
        return [spec]


def expand(groups: Sequence[Group], arch_count: int = 1) -> list[Spec]:
    """Returns the groups' specs, each once and in the order given."""
    _require_few(sum(group.size() for group in groups) * arch_count)
    specs: dict[Spec, None] = {}
    for group in groups:
        with blaming(group.where):
            for spec in group.specs():
                specs[spec] = None
                _require_few(len(specs) * arch_count)
    return list(specs)


def spec_type(op: object) -> type[Spec]:
    require_known([op], spec_types(), "op")
    return spec_types()[str(op)]


def require_known(names: Iterable[object], known: Collection[str], kind: str) -> None:
    for name in map(str, names):
        if name not in known:
            close = difflib.get_close_matches(name.lower().replace("-", "_"), known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise SpecError(f"{name!r} is no {kind}.{hint} The choices are: {', '.join(known) or 'none'}")


@contextmanager
def blaming(where: str) -> Iterator[None]:
    try:
        yield
    except (SpecError, OSError) as error:
        raise SpecError(f"{where}: {error}" if where and where not in str(error) else str(error)) from None


def _require_few(count: int) -> None:
    if count > MAX_KERNELS:
        raise SpecError(f"the selection has {count:,} kernels or more, and the limit is {MAX_KERNELS:,}; split it")
