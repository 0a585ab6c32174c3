"""Turns a trace into a formula: a straight line of Python from a call's sizes to what the body made of them.

Only integers and names of our own reach its source. Every other value is handed to it as an object.
"""

import dataclasses
import struct
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, Generic, TypeVar, cast

from xqajit.runtime.counts import Count, Trace

Result = TypeVar("Result")
Sizes = tuple[tuple[int, ...], ...]  # each array's shape and strides, and each integer argument by itself
Place = tuple[int, int]  # of one number among them

_MISFITS = ArithmeticError, IndexError, ValueError, struct.error  # the body then runs, and names the cause


@dataclasses.dataclass(frozen=True)
class Lazy(Generic[Result]):
    """A value that a launch seldom needs. A formula builds it only when it is called."""

    value: Result

    def __call__(self) -> Result:
        return self.value


@dataclasses.dataclass(frozen=True)
class _Deferred:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def deferred(function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls the function now, or if its arguments hold counts, leaves the call to the formula.

    The result may then only be passed on: in a tuple, a list, a dataclass or another deferred call.
    """
    return cast(Result, _Deferred(function, arguments)) if _has_counts(arguments) else function(*arguments)


def derive(
    body: Callable[[Sizes], Result], sizes: Sizes, varying: Collection[Place]
) -> Callable[[Sizes], Result | None]:
    """Runs the body once, with counts in the varying places. The formula gives None for sizes that it cannot serve."""
    trace = Trace()
    traced: Any = tuple(
        tuple(Count(trace, size, f"s{row}[{at}]") if (row, at) in varying else size for at, size in enumerate(numbers))
        for row, numbers in enumerate(sizes)
    )
    result, writer = body(traced), _Writer(trace, len(sizes))
    for count, truth in trace.conditions.values():
        writer.lines.append(f"if {'not ' * truth}({writer.expression(count)}): return None")
    # These come last since they seldom differ, and a formula that does not fit should say so early.
    for row, numbers in enumerate(sizes):
        fixed = {at: size for at, size in enumerate(numbers) if (row, at) not in varying}
        changes = [f"len(s{row}) != {len(numbers)}", *(f"s{row}[{at}] != {size:d}" for at, size in fixed.items())]
        changed = f"s{row} != {writer.source(numbers)}" if len(fixed) == len(numbers) else " or ".join(changes)
        writer.lines.append(f"if {changed}: return None")
    return writer.function(result)


class _Writer:
    def __init__(self, trace: Trace, rows: int) -> None:
        self._trace, self._rows = trace, rows
        self.lines = ["".join(f"s{row}, " for row in range(rows)) + "= sizes"]
        self._variables: dict[int, str] = {}  # by the identity of their counts
        self._objects: dict[str, Any] = {"misfits": _MISFITS, "partial": partial}

    def expression(self, count: Count) -> str:
        return self._variables.get(id(count)) or count.expression.format(*map(self.source, count.operands))

    def source(self, value: Any) -> str:
        """Returns an expression that builds the value. The lines that it needs are written first."""
        if type(value) is Count:
            # One of an earlier run has come out of a cache, whose key pinned it. Its expression is of other sizes.
            return self._variable(value) if value.trace is self._trace else self.source(value.value)
        if type(value) in (int, bool):
            return f"({value})"
        if not _has_counts(value):
            self._objects[name := f"o{len(self._objects)}"] = value
            return name
        if isinstance(value, Lazy):
            return f"partial({self.source(_Writer(self._trace, self._rows).function(value.value))}, sizes)"
        if isinstance(value, _Deferred):
            return f"{self.source(value.function)}({self._listed(value.arguments)})"
        if type(value) in (tuple, list):
            return f"({self._listed(value)})"
        return f"{self.source(type(value))}({self._listed(_parts(value))})"

    def function(self, result: Any) -> Callable[[Sizes], Any]:
        self.lines.append(f"return {self.source(result)}")
        body = "".join(f"  {line}\n" for line in self.lines)
        source = f"def formula(sizes):\n try:\n{body} except misfits:\n  return None\n"
        exec(compile(source, "<xqajit formula>", "exec"), self._objects)
        return self._objects.pop("formula")

    def _variable(self, count: Count) -> str:
        if id(count) not in self._variables:
            expression = self.expression(count)
            self._variables[id(count)] = name = f"v{len(self._variables)}"
            self.lines.append(f"{name} = {expression}")
        return self._variables[id(count)]

    def _listed(self, values: Sequence[Any]) -> str:
        return "".join(f"{self.source(value)}, " for value in values)


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, tuple | list):
        return value
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return ()


def _has_counts(value: Any) -> bool:
    return type(value) in (Count, _Deferred) or any(map(_has_counts, _parts(value)))
