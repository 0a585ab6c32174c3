"""Integers that remember how they were computed, so that one run of an op's body serves other counts too.

A body does not know that it has them. Arithmetic and comparisons give further counts. A branch on one adds a condition
that later calls must meet. Any other use, such as `range(count)` or a float's product, adds the condition that the
count keeps its value: still right, but the body then runs again for each new value.
"""

import operator
from collections.abc import Callable
from numbers import Integral, Number
from typing import Any


class Trace:
    """What one run of a body has computed from its counts, and what it has assumed about them."""

    def __init__(self) -> None:
        self.conditions: dict[int, tuple[Count, bool]] = {}  # by the count's identity, with the truth that it had
        self._computed: dict[tuple[object, ...], Count] = {}

    def compute(self, value: int, expression: str, *operands: Any) -> "Count":
        """The same expression of the same operands gives the same count, so a formula computes it once."""
        key = expression, *((id(each),) if type(each) is Count else each for each in operands)
        if key not in self._computed:
            self._computed[key] = Count(self, value, expression, operands)
        return self._computed[key]


class Count:
    """An integer that records what is computed from it. Its `expression` is Python, with a place for each operand.

    It is no subclass of int, since C code would then read its value without leaving a condition.
    """

    __slots__ = "expression", "is_pinned", "operands", "trace", "value"

    def __init__(self, trace: Trace, value: int, expression: str, operands: tuple[Any, ...] = ()) -> None:
        self.trace, self.value, self.expression, self.operands = trace, value, expression, operands
        self.is_pinned = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        """`isinstance` must answer as it would for the value, or a check would take another branch."""
        return type(self.value)

    def __bool__(self) -> bool:
        if not self.is_pinned:
            self.trace.conditions[id(self)] = self, bool(self.value)
        return bool(self.value)

    def __neg__(self) -> Any:
        return _apply(operator.neg, "-{0}", self)

    def __invert__(self) -> Any:
        return _apply(operator.invert, "~{0}", self)

    def __abs__(self) -> Any:
        return _apply(abs, "-{0} if {0} < 0 else +{0}", self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pin(), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*[each.pin() if type(each) is Count else each for each in inputs], **options)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A copy, as `dataclasses.asdict` makes, is a plain number."""
        return type(self.value), (self.pin(),)

    def pin(self) -> int:
        """Returns the value, which later calls must then have too."""
        self.is_pinned = bool(self == self.value)
        return self.value


def minimum(first: int, *others: int) -> int:
    """Computes `min` without a branch, so that one formula serves whichever is the least."""
    for other in others:
        first = _apply(min, "{1} if {1} < {0} else {0}", first, other)
    return first


def maximum(first: int, *others: int) -> int:
    """Computes `max` without a branch, so that one formula serves whichever is the greatest."""
    for other in others:
        first = _apply(max, "{1} if {1} > {0} else {0}", first, other)
    return first


def peek(value: Any) -> Any:
    """Returns a count's value in this call, with no condition on later ones."""
    return value.value if type(value) is Count else value


def _apply(function: Callable[..., Any], expression: str, *given: Any) -> Any:
    operands = [each.value if type(each) is Count and each.is_pinned else each for each in given]
    value = function(*map(peek, operands))
    trace = next((each.trace for each in operands if type(each) is Count), None)
    return value if trace is None else trace.compute(value, expression, *operands)


def _binary(function: Callable[[Any, Any], Any], symbol: str, *, reflected: bool = False) -> Callable[..., Any]:
    neutral = {"+": 0, "|": 0, "*": 1}.get(symbol)

    def method(self: Count, other: Any) -> Any:
        if not isinstance(other, Number):
            return NotImplemented
        if not isinstance(other, Integral):
            return function(other, self.pin()) if reflected else function(self.pin(), other)
        if type(other) is not Count:
            other = other if type(other) is bool else int(other)
            if other == neutral and type(self.value) is int:  # sums and products start with one
                return self
        return _apply(function, f"{{0}} {symbol} {{1}}", *((other, self) if reflected else (self, other)))

    return method


def _pinning(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    return lambda self, *others: function(*others, self.pin()) if reflected else function(self.pin(), *others)


_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

for _name, _symbol in (_ARITHMETIC | _BITWISE | _COMPARISONS).items():
    _function = getattr(operator, f"__{_name}__")
    setattr(Count, f"__{_name}__", _binary(_function, _symbol))
    if _name not in _COMPARISONS:
        setattr(Count, f"__r{_name}__", _binary(_function, _symbol, reflected=True))
for _function in operator.truediv, pow, divmod:
    setattr(Count, f"__{_function.__name__}__", _pinning(_function))
    setattr(Count, f"__r{_function.__name__}__", _pinning(_function, reflected=True))
for _function in operator.pos, int, float, hash, repr, str, format, round:
    setattr(Count, f"__{_function.__name__}__", _pinning(_function))
Count.__index__ = _pinning(int)  # type: ignore[attr-defined]
