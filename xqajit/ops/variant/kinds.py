"""The type of each value in a graph, by NumPy's rules, and how large an integer can get."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.ops.variant.graph import COUNTER, MOST_AXES, MOST_TERMS, Graph, Number, Step, number_of

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
ARRAY_TYPES = ("bool", *INTEGERS, *dtypes.FLOATS, "float64")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_ALWAYS_FLOAT = ("divide", "exp", "log", "sqrt", "tanh", "sin", "cos", "erf")
_ON_BITS = ("invert", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift")
_KEEP_BOOLEANS = ("add", "multiply", "absolute", "minimum", "maximum", "where", *_ON_BITS[:4])


class ArgumentType(NamedTuple):
    name: str  # bool, int or float for a number; an array's type
    axes: int | None = None  # None for a number

    @classmethod
    def of(cls, array: Any) -> "ArgumentType":
        return cls(dtypes.name_of(array.dtype), array.ndim)

    def __str__(self) -> str:
        return self.name if self.axes is None else f"{self.name}[{self.axes}]"


def parse_types(text: str) -> tuple[ArgumentType, ...]:
    """Parses types from words such as "float32[2] float": a float32 array of two axes, and a float."""
    found = []
    for word in text.split():
        array = re.fullmatch(rf"({'|'.join(ARRAY_TYPES)})\[([0-{MOST_AXES}])\]", word)
        if not array and word not in ("bool", "int", "float"):
            raise SpecError(
                f"variant_args has {word[:40]!r}; each must be bool, int, float, or an array's type with its number of "
                f"axes, such as float32[2], for up to {MOST_AXES} axes of {', '.join(ARRAY_TYPES)}"
            )
        found.append(ArgumentType(array[1], int(array[2])) if array else ArgumentType(word))
    return tuple(found)


class Kind(NamedTuple):
    name: str  # bool, int or float; "any" stands for an argument whose type is not known yet
    low: int = 0
    high: int = 1

    @property
    def is_wide(self) -> bool:
        """Tells whether the value needs 64 bits."""
        return self.name == "int" and not -(2**31) <= self.low <= self.high < 2**31


BOOL, FLOAT, ANY, INT64 = Kind("bool"), Kind("float"), Kind("any"), Kind("int", -(2**63), 2**63 - 1)
# A last tile reaches beyond its sequence, and queries without keys stand before the first.
_INPUTS = {
    "score": FLOAT,
    "b": Kind("int", 0, 2**31 - 1),
    "h": Kind("int", 0, 4095),
    "q": Kind("int", -(2**24), 2**30),
    "k": Kind("int", 0, 2**30 + 256),
    COUNTER: Kind("int", 0, MOST_TERMS - 1),
}


class Kinds:
    """Where an argument's type is None, it checks what holds for any arguments."""

    def __init__(self, graph: Graph, types: Sequence[ArgumentType | None]) -> None:
        self._types, self._known, self._scored = types, dict(_INPUTS), {"score"}
        for name, step in graph.named_steps():
            self._known[name] = self._of_step(step)
            self._scored |= {name} if self._scored.intersection(step.operands) else set()
        for word in filter(None, (graph.score, graph.mask)):
            self[word]
        if graph.looping() & {graph.score, graph.mask}:
            raise SpecError("a variant gives a whole row of a tensor; index its last axis, or reduce it by sum or any")
        if graph.mask in self._scored:
            raise SpecError("a variant's mask cannot depend on the score")
        if graph.mask and self[graph.mask] == FLOAT:
            raise SpecError(
                "a variant's mask gives floats, of which 0 would hide a key and -inf would show it; "
                "compare them, or add them to the logit in the score function"
            )
        if graph.mask and self._is_negative_where_hidden(graph.mask, dict(graph.named_steps())):
            raise SpecError(
                "a variant's mask gives negative integers, which would show a key; compare them, as in `hidden == 0` "
                "for `~hidden`, or add them to the logit in the score function"
            )
        if graph.score and self[graph.score] == BOOL:
            raise SpecError("a variant's score gives booleans, which hide no key; give them as the mask function")

    def __getitem__(self, word: str) -> Kind:
        if (number := number_of(word)) is not None:
            return _of_number(number)
        return self._known.get(word) or self._of_argument(word, 0)

    def _is_negative_where_hidden(self, word: str, steps: dict[str, Step]) -> bool:
        """As `np.where(seen, 0, -10000)`, `(1 - seen[k]) * -10000` and `~hidden[k]` are, for arrays of 0 and 1."""
        kind, (operation, operands) = self[word], steps.get(word, Step("", ()))
        if kind.name != "int" or kind.low >= 0:
            return False
        has_negative_factor = operation == "multiply" and any(self[each].high < 0 for each in operands)
        return kind.high <= 0 or operation == "invert" or has_negative_factor

    def _of_argument(self, word: str, indices: int) -> Kind:
        if not (given := self._types[int(word[1:])]):
            return ANY
        name, axes = given
        if (axes or 0) != indices:
            raise SpecError(f"variant_args[{word[1:]}] is {given}, and the variant gives it {indices} indices")
        if name in ("int", *INTEGERS):
            limits = np.iinfo("int32" if name == "int" else name)
            return Kind("int", int(limits.min), int(limits.max))
        return BOOL if name == "bool" else FLOAT

    def _of_step(self, step: Step) -> Kind:
        operation = step.operation
        kinds = [self[word] for word in step.operands[operation == "read" :]][operation == "where" :]
        names = {kind.name for kind in kinds}
        if operation == "read":
            if names - {"int", "any"}:
                raise SpecError("a variant's index must be an integer; use // to divide, and np.where to choose one")
            return self._of_argument(step.operands[0], len(kinds))
        if operation == "sum" and not (type(count := number_of(step.operands[1])) is int and 0 < count <= MOST_TERMS):
            raise SpecError(f"a variant's sum must have from 1 to {MOST_TERMS} terms")
        if operation == "integer":
            return INT64 if names - {"int", "bool"} else kinds[0]._replace(name="int")
        if "float" in names and operation in _ON_BITS:
            raise SpecError("a variant's & | ^ ~ << >> take no floats; put comparisons in parentheses")
        if names == {"bool"} and operation in ("negative", "subtract"):
            raise SpecError("a variant cannot negate or subtract booleans; use ~, or multiply one by 1 first")
        if operation in COMPARISONS or (names == {"bool"} and operation in _KEEP_BOOLEANS):
            return BOOL
        if operation in _ALWAYS_FLOAT or "float" in names:
            return FLOAT
        if "any" in names:
            return ANY
        if operation == "power" and kinds[1].low < 0:
            raise SpecError(
                "a variant raises an integer to a power that may be negative, which gives no integer; "
                "write the base as a float, as in 2.0 ** x, or the exponent as np.maximum(x, 0)"
            )
        low, high = _bounds(operation, kinds)
        return Kind("int", low, high) if INT64.low <= low and high <= INT64.high else INT64


def _of_number(number: Number) -> Kind:
    if isinstance(number, bool):
        return BOOL
    return FLOAT if isinstance(number, float) else Kind("int", number, number)


def _bounds(operation: str, kinds: list[Kind]) -> tuple[int, int]:
    x, y = kinds[0], kinds[-1]
    ends, size = list(product((x.low, x.high), (y.low, y.high))), max(-x.low, x.high)
    match operation:
        case "add" | "subtract" | "multiply" | "minimum" | "maximum":
            join = {
                "add": int.__add__,
                "subtract": int.__sub__,
                "multiply": int.__mul__,
                "minimum": min,
                "maximum": max,
            }
            reached = [join[operation](*pair) for pair in ends]  # type: ignore[operator]
        case "floor_divide":
            reached = [a // b for a, b in ends] if y.low > 0 else [-size, size]
        case "remainder":
            reached = [min(y.low + 1, 0), max(y.high - 1, 0)]
        case "power":
            largest = max(size, 1) ** min(y.high, 64)
            reached = [-largest if x.low < 0 else 0, largest]
        case "sum":
            reached = [x.low * y.low, x.high * y.low]
        case "left_shift":
            reached = [0, *(end << min(max(y.high, 0), 64) for end in (x.low, x.high))]
        case "right_shift":
            reached = [0, *(end >> min(max(y.low, 0), 63) for end in (x.low, x.high))]
        case "bitwise_and" if max(x.low, y.low) >= 0:
            reached = [0, min(each.high for each in (x, y) if each.low >= 0)]
        case "negative":
            reached = [-x.low, -x.high]
        case "absolute":
            reached = [0, size]
        case "invert":
            reached = [~x.low, ~x.high]
        case "where":
            reached = [x.low, x.high, y.low, y.high]
        case _:  # bits
            above = 1 << max(abs(end).bit_length() for end in (x.high, y.high, x.low + 1, y.low + 1))
            reached = [-above if min(x.low, y.low) < 0 else 0, above - 1]
    return min(reached), max(reached)
