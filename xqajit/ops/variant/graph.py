"""A variant's expression graph, and its text.

An operand is a word: one of the INPUTS, the COUNTER, an argument such as a0, an earlier step such as t3, or a number.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from xqajit.errors import SpecError

MOST_STEPS, MOST_ARGUMENTS, MOST_AXES, MOST_CHARACTERS = 256, 8, 4, 16384
INPUTS = ("score", "b", "h", "q", "k")
COUNTER, MOST_TERMS = "i", 4096  # `sum x n` adds up x for each i below the number n.
# With the number of their operands. `read` has an argument, and an index for each axis.
OPERATIONS = {
    **dict.fromkeys(
        ["negative", "absolute", "invert", "exp", "log", "sqrt", "tanh", "sin", "cos", "erf", "integer"], 1
    ),
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power"], 2),
    **dict.fromkeys(["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"], 2),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"], 2),
    **dict.fromkeys(["minimum", "maximum", "sum"], 2),
    "where": 3,
}
_WHOLE = re.compile(r"-?[0-9]{1,19}")
_REAL = re.compile(r"-?(inf|[0-9]{1,20}(\.[0-9]{1,24})?(e[-+]?[0-9]{1,3})?)|nan")
_LARGEST_FLOAT = 3.4028235677973362e38  # that rounds to a finite float32

Number = bool | int | float


class Step(NamedTuple):
    operation: str
    operands: tuple[str, ...]


class Graph(NamedTuple):
    arguments: int
    steps: tuple[Step, ...]
    score: str | None
    mask: str | None

    def __str__(self) -> str:
        """Returns the graph as text with no comma and no capital, so that a command line carries it as it is."""
        steps = [f"{name} = {step.operation} {' '.join(step.operands)}" for name, step in self.named_steps()]
        results = [f"{name} {word}" for name, word in (("score", self.score), ("mask", self.mask)) if word]
        return "; ".join([f"arguments {self.arguments}", *steps, *results])

    def named_steps(self) -> Iterator[tuple[str, Step]]:
        return ((f"t{index}", step) for index, step in enumerate(self.steps))

    def looping(self) -> set[str]:
        """Returns the words that depend on the counter, and so have a value only within a sum."""
        found = {COUNTER}
        for name, step in self.named_steps():
            found |= {name} if step.operation != "sum" and found.intersection(step.operands) else set()
        return found

    def loop_of(self, term: str) -> list[tuple[str, Step]]:
        """Returns the steps that a sum repeats for each of its terms."""
        looping, needed = self.looping(), {term}
        for name, step in reversed([*self.named_steps()]):
            needed.update(step.operands if name in needed & looping else ())
        return [(name, step) for name, step in self.named_steps() if name in needed & looping]


def word_of(number: Number) -> str:
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise SpecError("a variant's integers must fit in 64 bits")
    if isinstance(number, float) and _LARGEST_FLOAT < abs(number) < float("inf"):
        raise SpecError(f"{number!r} does not fit in float32, which a variant computes in; use np.inf")
    return repr(number).lower()


def number_of(word: str) -> Number | None:
    if word in ("true", "false"):
        return word == "true"
    return int(word) if _WHOLE.fullmatch(word) else float(word) if _REAL.fullmatch(word) else None


class Builder:
    """Names each distinct step once."""

    def __init__(self) -> None:
        self._names: dict[Step, str] = {}

    def add(self, operation: str, *operands: str) -> str:
        name = self._names.setdefault(Step(operation, operands), f"t{len(self._names)}")
        if len(self._names) > MOST_STEPS:
            raise SpecError(f"a variant may have {MOST_STEPS} steps at most; put a table in variant_args instead")
        return name

    def so_far(self, arguments: int) -> Graph:
        return Graph(arguments, tuple(self._names), None, None)

    def finish(self, arguments: int, score: str | None, mask: str | None) -> Graph:
        """Returns the graph of the steps that are used, in the order of their use, so that equal arithmetic gives equal
        graphs.
        """
        if not score and not mask:
            raise SpecError("a variant needs a score function, a mask function or both")
        steps, kept, renamed = {name: step for step, name in self._names.items()}, Builder(), dict[str, str]()

        def keep(word: str) -> str:
            if word in steps and word not in renamed:
                renamed[word] = kept.add(steps[word].operation, *map(keep, steps[word].operands))
            return renamed.get(word, word)

        score, mask = score and keep(score), mask and keep(mask)
        return Graph(arguments, tuple(kept._names), score, mask)


def parse(text: str) -> Graph:
    """The text is untrusted. Every word is looked up or read as a number, and none is kept as it came."""
    if not isinstance(text, str) or len(text) > MOST_CHARACTERS:
        raise SpecError(f"a variant's text must be a string of {MOST_CHARACTERS:,} characters at most")
    first, *statements = (statement.split() for statement in text.split(";"))
    counts = {("arguments", str(count)): count for count in range(MOST_ARGUMENTS + 1)}
    if (count := counts.get(tuple(first))) is None:  # type: ignore[arg-type]
        raise SpecError(f"a variant's text must start with 'arguments N', for N from 0 to {MOST_ARGUMENTS}")
    arguments = [f"a{index}" for index in range(count)]
    builder, known, results = Builder(), {word: word for word in (*INPUTS, COUNTER, *arguments)}, dict[str, str]()

    def operand(word: str) -> str:
        if (number := number_of(word)) is not None:
            return word_of(number)
        if word not in known:
            raise SpecError(f"a variant's text uses {word[:40]!r}, which is no input, argument, earlier step or number")
        return known[word]

    for words in statements:
        match words:
            case ["score" | "mask" as name, word] if name not in results:
                results[name] = operand(word)
            case [name, "=", operation, *operands] if (
                _is_step(name, operation, operands, arguments) and name not in known
            ):
                known[name] = builder.add(operation, *map(operand, operands))
            case _:
                raise SpecError(f"a variant's text cannot have {' '.join(words)[:60]!r}")
    return builder.finish(count, results.get("score"), results.get("mask"))


def _is_step(name: str, operation: str, operands: list[str], arguments: list[str]) -> bool:
    reads = operation == "read" and 2 <= len(operands) <= 1 + MOST_AXES and operands[0] in arguments
    return bool(re.fullmatch("t[0-9]+", name)) and (reads or OPERATIONS.get(operation) == len(operands))
