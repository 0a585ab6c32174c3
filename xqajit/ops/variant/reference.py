"""A variant's graph in NumPy, with int64 and float64, and arguments to check it on."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xqajit import dtypes
from xqajit.ops.variant.graph import COUNTER, Step, number_of
from xqajit.ops.variant.kinds import INTEGERS, ArgumentType, parse_types
from xqajit.ops.variant.variant import Variant


def vary(variant: Variant, arguments: Sequence[Any], logits: np.ndarray, b: Any, h: Any, q: Any, k: Any) -> np.ndarray:
    """Returns the new logits, with −inf for the keys that the mask hides. The coordinates broadcast to their shape."""
    values = {f"a{index}": _widened(argument) for index, argument in enumerate((*arguments, *variant.captured))}
    values |= {name: _widened(value) for name, value in (("score", logits), ("b", b), ("h", h), ("q", q), ("k", k))}

    def value_of(word: str) -> np.ndarray:
        return values[word] if word in values else _widened(number_of(word))

    def run(steps: Iterable[tuple[str, Step]]) -> None:
        for name, (operation, operands) in steps:
            if operation == "sum":
                values[name] = _widened(sum(term(operands[0], index) for index in range(int(operands[1]))))
            else:
                values[name] = _widened(_apply(operation, *map(value_of, operands)))

    def term(word: str, index: int) -> np.ndarray:
        values[COUNTER] = _widened(index)
        run(variant.graph.loop_of(word))
        return value_of(word)

    looping = variant.graph.looping()
    with np.errstate(all="ignore"):
        run((name, step) for name, step in variant.graph.named_steps() if name not in looping)
    _, _, score, mask = variant.graph
    return np.where(value_of(mask or "true"), value_of(score or "score") + np.zeros(logits.shape), -np.inf)


def _widened(value: Any) -> np.ndarray:
    value = np.asarray(value)
    return value.astype({"b": bool, "i": np.int64, "u": np.int64}.get(value.dtype.kind, np.float64), copy=False)


def _apply(operation: str, *operands: np.ndarray) -> np.ndarray:
    if operation == "read":
        table, *indices = operands
        inside: Any = True
        for index, size in zip(indices, table.shape, strict=True):
            inside = inside & (index >= -size) & (index < size)
        found = table[tuple(index * inside for index in indices)] if table.size else np.zeros((), table.dtype)
        return np.where(inside, found, np.zeros((), table.dtype))
    if operation in ("exp", "log", "sqrt", "tanh", "sin", "cos"):
        return getattr(np, operation)(operands[0].astype(np.float64))
    if operation == "erf":
        return np.vectorize(math.erf, otypes=[float])(*operands)
    if operation == "integer":
        return operands[0].astype(np.int64)
    return getattr(np, operation)(*operands)


def sample_arguments(rng: np.random.Generator, variant: Variant | None, types: str) -> dict[str, Any]:
    """Returns a variant's arguments for a test case.

    The values are small and positive, so that they also serve as divisors and indices.
    """
    return (
        {"variant": variant, "variant_args": tuple(_sample(rng, each) for each in parse_types(types))}
        if variant
        else {}
    )


def _sample(rng: np.random.Generator, kind: ArgumentType) -> Any:
    if kind.axes is None:
        return {"bool": True, "int": 3, "float": 0.75}[kind.name]
    uniform = rng.random([min(4096, 2 ** (20 // max(kind.axes, 1)))] * kind.axes)
    values = uniform < 0.7 if kind.name == "bool" else 1 + 4 * uniform if kind.name in INTEGERS else 0.5 + uniform
    return np.asarray(values).astype(dtypes.NUMPY[kind.name])
