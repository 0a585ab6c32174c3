"""Bounds on a parsed manifest or config. They lie far above real files, and keep all later work small."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from xqajit.errors import SpecError

MOST_LEVELS = 32
MOST_VALUES = 1_000_000
SMALLEST, LARGEST = 1e-40, 1e40  # just beyond float32, so that a few of them multiply within float64


def require_bounded(document: Any, *, any_floats: bool = False) -> None:
    """Refuses parsed data that is too large or too deep, or that holds itself.

    With `any_floats`, the caller bounds each float that it uses.
    """
    for count, (path, value) in enumerate(_walk(document, ())):
        if count > MOST_VALUES:
            raise SpecError(f"it has more than {MOST_VALUES:,} values")
        if len(path) > MOST_LEVELS:
            raise SpecError(f"{_name(path[:3])} is nested more than {MOST_LEVELS} levels deep")
        if any_floats and isinstance(value, float):
            continue
        if isinstance(value, int | float) and (0 < abs(value) < SMALLEST or LARGEST < abs(value) < math.inf):
            raise SpecError(f"{_name(path)} is a number whose magnitude is not from {SMALLEST:g} to {LARGEST:g}")


def _walk(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    yield path, value
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _walk(inner, (*path, key))


def _name(path: tuple[Any, ...]) -> str:
    return "".join(f".{key:.60}" if isinstance(key, str) else f"[{key}]" for key in path).removeprefix(".")
