"""Comparison and selection."""

from collections.abc import Callable

import numpy as np

from ..faults import Unsupported
from ..lanes import Lanes
from ..numbers import FLOATS, INTEGERS, PAIRS, TYPES, UNSIGNED, element_type, flush_subnormals
from .operation import Operation, Step, compute_step, models

Comparison = Callable[[np.ndarray, np.ndarray], np.ndarray]

_ORDER = {"eq": np.equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_OF_INTEGERS: dict[str, Comparison] = {
    **_ORDER,
    "ne": np.not_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
_OF_FLOATS: dict[str, Comparison] = {
    **_ORDER,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_COMBINATIONS = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _comparison(op: Operation, name: str) -> Comparison:
    """Builds the comparison that an instruction's modifiers name.

    For a packed pair, the result has two elements a thread.
    """
    if name in INTEGERS:
        return _OF_INTEGERS[op.require(*_OF_INTEGERS)]
    compare, element, flushes = _OF_FLOATS[op.require(*_OF_FLOATS)], element_type(name), op.take("ftz")
    if name in ("f32", "f64") and not flushes:
        return compare

    def widen(values: np.ndarray) -> np.ndarray:
        values = values.view(element).astype(np.float64)
        return flush_subnormals(values, element) if flushes else values

    return lambda a, b: compare(widen(a), widen(b))


def _combination(op: Operation) -> Callable[[np.ndarray], np.ndarray]:
    mode = op.take(*_COMBINATIONS)
    operands = op.operands(4 if mode else 3)
    if not mode:
        return lambda flags: flags
    other = op.predicate(operands[3])
    return lambda flags: _COMBINATIONS[mode](flags, other())


@models("setp")
def set_predicate(op: Operation) -> Step:
    name = op.type()
    compare = _comparison(op, name)
    destination, first, second, *extra = op.operands(3, 4)
    if isinstance(compare, np.ufunc) and not extra and "|" not in destination:
        return op.ufunc(compare, "pred", name, name)
    combine, a, b = _combination(op), op.source(first, name), op.source(second, name)
    targets = [op.target(text.strip(), "pred") for text in destination.split("|")]

    def step(lanes: Lanes) -> None:
        flags = compare(a, b)
        results = [combine(each) for each in ((flags[::2], flags[1::2]) if name in PAIRS else (flags, ~flags))]
        for target, result in zip(targets, results, strict=False):
            np.copyto(target, result, where=lanes.mask)

    return step


@models("set")
def set_value(op: Operation) -> Step:
    result, name = op.types(2)
    compare, combine, count = _comparison(op, name), _combination(op), 2 if name in PAIRS else 1
    destination, first, second = op.operands(3, 4)[:3]
    if result in INTEGERS:
        true = ~np.zeros(1, UNSIGNED[TYPES[result].itemsize // count])
    elif result in (PAIRS if count == 2 else FLOATS):
        true = np.ones(1, element_type(result))
    else:
        raise Unsupported(op.statement.opcode)

    def function(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        flags = combine(compare(a, b).reshape(-1, count).T).T.ravel()
        return np.where(flags, true, np.zeros_like(true)).view(TYPES[result])

    return compute_step(function, op.target(destination, result), op.source(first, name), op.source(second, name))


@models("selp")
def select(op: Operation) -> Step:
    name = op.type()

    def function(a: np.ndarray, b: np.ndarray, flags: np.ndarray) -> np.ndarray:
        return np.where(flags, a, b)

    return op.compute(function, name, name, name, "pred")


@models("slct")
def select_by_sign(op: Operation) -> Step:
    name, selector = op.types(2)

    def function(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        return np.where(c >= 0, a, b)

    return op.compute(function, name, name, name, selector)
