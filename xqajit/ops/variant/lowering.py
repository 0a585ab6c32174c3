"""A typed graph as C++ statements: those for a row, and those for each of its keys.

Only fixed names, step numbers and numbers that were parsed reach the text.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xqajit.ops.variant.graph import COUNTER, MOST_AXES, Step, number_of
from xqajit.ops.variant.kinds import BOOL, COMPARISONS, FLOAT, INT64, Kind, Kinds
from xqajit.ops.variant.variant import TypedVariant

_SIGNS = dict(zip(COMPARISONS, ("<", "<=", ">", ">=", "==", "!="), strict=True))
_SIGNS |= {"add": "+", "subtract": "-", "multiply": "*", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_ON_BOOLEANS = {"add": "|", "maximum": "|", "multiply": "&", "minimum": "&"}
_ELEMENTS = {
    **{"bool": "u8", "int8": "signed char", "uint8": "u8", "int16": "short", "uint16": "u16", "int32": "int"},
    **{"uint32": "u32", "int64": "i64", "float16": "f16", "bfloat16": "Brain", "float32": "float", "float64": "double"},
}
_MOST_LIGHT_STEPS = 12


class Statement(NamedTuple):
    type: str
    name: str
    expression: str


@dataclass(frozen=True)
class Lowered:
    for_row: list[Statement]
    kept: list[Statement]  # the row's values that the keys' statements use
    for_key: list[Statement]
    score: str | None
    mask: str | None
    is_heavy: bool  # it needs registers for each key in flight


@lru_cache(maxsize=256)
def lower(variant: TypedVariant) -> Lowered:
    return _Lowering(variant).result


def _c_type(kind: Kind) -> str:
    return "i64" if kind.is_wide else kind.name


class _Lowering:
    def __init__(self, variant: TypedVariant) -> None:
        graph, self._types = variant
        self._kinds, self._of_key = Kinds(graph, self._types), {"score", "k"}
        self._row = {name: Statement("int", name, name) for name in "bhq"}
        self._for_key: list[Statement] = []
        self._kept: dict[str, Statement] = {}
        self._graph, self._looping, reads_for_keys = graph, graph.looping(), False
        for name, step in graph.named_steps():
            for_key = bool(self._of_key.intersection(step.operands))
            reads_for_keys |= for_key and step.operation in ("read", "sum")
            if name not in self._looping:
                self._define(self._statement(name, step, for_key), for_key)
            elif for_key:
                self._of_key.add(name)
        score, mask = (
            graph.score and self._use(graph.score, FLOAT, True),
            graph.mask and self._use(graph.mask, BOOL, True),
        )
        for_row = [statement for name, statement in self._row.items() if name not in ("b", "h", "q")]
        is_heavy = reads_for_keys or len(self._for_key) + len(self._kept) > _MOST_LIGHT_STEPS
        self.result = Lowered(for_row, list(self._kept.values()), self._for_key, score, mask, is_heavy)

    def _statement(self, name: str, step: Step, for_key: bool) -> Statement:
        express = {"read": self._read, "sum": self._sum}.get(step.operation, self._compute)
        return Statement(_c_type(self._kinds[name]), name, express(name, step, for_key))

    def _is_local(self, word: str) -> bool:
        """Tells whether a value changes with the key or within a sum, so that no row can hold it."""
        return word in self._of_key or word in self._looping

    def _define(self, statement: Statement, for_key: bool) -> None:
        if for_key:
            self._of_key.add(statement.name)
            self._for_key.append(statement)
        else:
            self._row[statement.name] = statement

    def _name(self, name: str, for_key: bool) -> str:
        if not for_key or self._is_local(name):
            return name
        self._kept[name] = self._row[name]
        return f"row.{name}"

    def _use(self, word: str, wanted: Kind, for_key: bool) -> str:
        """Returns a word's value, converted."""
        if (number := number_of(word)) is not None:
            return _literal(number, wanted)
        kind = self._kinds[word]
        if not word.startswith("a"):
            text = self._name(word, for_key)
        elif self._types[index := int(word[1:])].axes is None:
            text = f"p.variant_{'floats' if kind == FLOAT else 'integers'}[{index}]"
            text = f"bool({text})" if kind == BOOL else text
        else:
            self._define(Statement(_c_type(kind), word, f"read({self._array(index)})"), False)
            text = self._name(word, for_key)
        return text if _c_type(kind) == _c_type(wanted) else f"{_c_type(wanted)}({text})"

    def _array(self, index: int) -> str:
        return f"start_of<{_ELEMENTS[self._types[index].name]}>(p, {index})"

    def _read(self, name: str, step: Step, for_key: bool) -> str:
        """The axes that the row alone decides are stepped along once, for the row."""
        index, words = int(step.operands[0][1:]), step.operands[1:]
        address = self._array(index)
        for of_key in (False, True):
            for axis, word in enumerate(words):
                if self._is_local(word) == of_key:
                    kind, place = self._kinds[word], index * MOST_AXES + axis
                    function = "along" if kind.low >= 0 else "along_either_end"
                    address = f"{function}({address}, {self._use(word, kind, of_key)}, p, {place})"
            if for_key and not of_key and not all(map(self._is_local, words)):
                self._define(Statement(f"Place<{_ELEMENTS[self._types[index].name]}>", f"{name}_row", address), False)
                address = self._name(f"{name}_row", True)
        return f"read({address})"

    def _sum(self, name: str, step: Step, for_key: bool) -> str:
        (term, count), result = step.operands, self._kinds[name]
        loop = [self._statement(*each, for_key) for each in self._graph.loop_of(term)]
        body = "".join(f"{each.type} const {each.name} = {each.expression}; " for each in loop)
        body += f"return {self._use(term, result, for_key)};"
        return f"sum_of<{_c_type(result)}>({int(count)}, [&](int {COUNTER}) {{ {body} }})"

    def _compute(self, name: str, step: Step, for_key: bool) -> str:
        operation, result = step.operation, self._kinds[name]
        words = step.operands[operation == "where" :]
        common = _common([result, *map(self._kinds.__getitem__, words)])
        x, y = (self._use(word, common, for_key) for word in (words[0], words[-1]))
        if operation == "integer":
            return f"{_c_type(result)}({x})"
        if operation == "where":
            return f"{self._use(step.operands[0], BOOL, for_key)} ? {x} : {y}"
        if common == BOOL and operation not in COMPARISONS:
            return {"invert": f"!{x}", "absolute": x}.get(operation) or f"{x} {(_SIGNS | _ON_BOOLEANS)[operation]} {y}"
        if result == INT64 and operation in ("add", "subtract", "multiply", "negative"):  # it wraps, as in NumPy
            return f"-u64({x})" if operation == "negative" else f"u64({x}) {_SIGNS[operation]} u64({y})"
        if operation in _SIGNS:
            return f"{x} {_SIGNS[operation]} {y}"
        if operation in ("negative", "invert"):
            return f"{'-' if operation == 'negative' else '~'}({x})"
        if operation == "power" and number_of(words[1]) in (2, 3, 4) and result != INT64:
            return " * ".join([x] * int(float(words[1])))
        return f"{operation}_of({x}{f', {y}' * (len(words) > 1)})"


def _common(kinds: list[Kind]) -> Kind:
    if FLOAT in kinds or all(kind.name == "bool" for kind in kinds):
        return FLOAT if FLOAT in kinds else BOOL
    return Kind("int", min(kind.low for kind in kinds), max(kind.high for kind in kinds))


def _literal(number: float, kind: Kind) -> str:
    if kind == BOOL:
        return "true" if number else "false"
    if kind.name == "int":
        suffix, lowest = ("LL", -(2**63)) if kind.is_wide else ("", -(2**31))
        return f"({int(number) + 1}{suffix} - 1)" if number == lowest else f"{int(number)}{suffix}"
    if not math.isfinite(number):
        return "NOT_A_NUMBER" if math.isnan(number) else "INF" if number > 0 else "-INF"
    return str(np.float32(number)) + "f"
