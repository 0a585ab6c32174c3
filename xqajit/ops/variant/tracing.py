"""Runs a user's functions once, on stand-ins that record what is done with them."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from xqajit.errors import SpecError
from xqajit.ops.variant.graph import INPUTS, MOST_ARGUMENTS, MOST_AXES, OPERATIONS, Builder, Graph, word_of

Function = Callable[..., Any]
_ALLOWED = (
    "a variant may use numbers, arithmetic, comparisons, & | ~, abs, indexing of variant_args, "
    "and NumPy's where, minimum, maximum, exp, log, sqrt and tanh"
)
_CAPTURED = "an array or a list from outside cannot be traced; pass it in variant_args, and index that"


class _Trace(Builder):
    refusal: str | None = None  # NumPy replaces an exception that it meets while indexing

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = reason
        raise SpecError(reason)

    def word(self, value: object) -> str:
        if isinstance(value, Traced):
            if value.trace is not self:
                self.refuse("a value from another variant's function cannot be used")
            return self.add("read", value.word, *value.indices) if value.indices else value.word
        if isinstance(value, np.generic | np.ndarray) and not value.ndim:
            value = value.item()
        for kind in (bool, int, float):
            if isinstance(value, kind):
                return word_of(kind(value))
        self.refuse(_CAPTURED if hasattr(value, "__len__") else f"{type(value).__name__} cannot be traced: {_ALLOWED}")

    def apply(self, operation: str, *operands: object) -> "Traced":
        if len(operands) != OPERATIONS[operation]:
            self.refuse("pow() with a modulus cannot be traced; use ** and %")
        return Traced(self, self.add(operation, *map(self.word, operands)))


def _operator(operation: str, *, reflected: bool = False) -> Callable[..., "Traced"]:
    return lambda self, *others: self.trace.apply(operation, *((*others, self) if reflected else (self, *others)))


def _refusal(reason: str) -> Callable[..., Any]:
    return lambda self, *_, **__: self.trace.refuse(reason)


class Traced:
    """A value of the kernel, or an argument with the indices that it has been given so far."""

    def __init__(self, trace: _Trace, word: str, indices: tuple[str, ...] = ()) -> None:
        self.trace, self.word, self.indices = trace, word, indices

    def __getitem__(self, key: object) -> "Traced":
        keys = key if isinstance(key, tuple) else (key,)
        if not self.word.startswith("a"):
            self.trace.refuse("only an array of variant_args can be indexed")
        if any(each is None or each is Ellipsis or isinstance(each, slice) for each in keys):
            self.trace.refuse("an index must be one integer for each axis, with no slice")
        if len(self.indices) + len(keys) > MOST_AXES:
            self.trace.refuse(f"an array of variant_args may have {MOST_AXES} axes at most")
        return Traced(self.trace, self.word, (*self.indices, *map(self.trace.word, keys)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> "Traced":
        if method != "__call__" or options or ufunc.__name__ not in OPERATIONS:
            self.trace.refuse(f"np.{ufunc.__name__} cannot be traced in this form: {_ALLOWED}")
        return self.trace.apply(ufunc.__name__, *operands)

    def __array_function__(self, function: Function, _types: object, operands: tuple, options: dict) -> "Traced":
        if function is not np.where or len(operands) != 3 or options:
            self.trace.refuse(f"np.{function.__name__} cannot be traced in this form: {_ALLOWED}")
        return self.trace.apply("where", *operands)

    def __pos__(self) -> "Traced":
        return self

    __neg__, __abs__, __invert__ = _operator("negative"), _operator("absolute"), _operator("invert")
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", reflected=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    __bool__ = _refusal(
        "a value cannot steer Python: use np.where for an `if`, & | ~ for `and`, `or`, `not` and chained comparisons, "
        "and np.minimum and np.maximum for min and max"
    )
    __index__ = __array__ = _refusal(_CAPTURED)
    __int__ = __float__ = _refusal("int(), float() and `math` cannot be traced: use //, or NumPy's exp, log and sqrt")
    __len__ = __iter__ = _refusal("an array's size is not known when it is traced; pass it in variant_args")


def trace(score: Function | None, mask: Function | None) -> Graph:
    fewest, open_ended = 0, False
    for name, function, inputs in ("score", score, INPUTS), ("mask", mask, INPUTS[1:]):
        if function is not None:
            count, takes_more = _parameters(name, function)
            fewest, open_ended = max(fewest, count - len(inputs)), open_ended or takes_more
    if fewest > MOST_ARGUMENTS:
        raise SpecError(f"a variant may have {MOST_ARGUMENTS} variant_args at most, and its functions take {fewest}")
    refusals = []
    for count in range(fewest, (MOST_ARGUMENTS if open_ended else fewest) + 1):  # *args shows its size only when run
        recording, arguments = _Trace(), [f"a{index}" for index in range(count)]
        try:
            scored = score and _run(recording, "score", score, [*INPUTS, *arguments])
            masked = mask and _run(recording, "mask", mask, [*INPUTS[1:], *arguments])
        except SpecError as error:
            if not isinstance(error.__cause__, IndexError | ValueError | TypeError):
                raise
            refusals.append(error)
        else:
            return recording.finish(count, scored or None, masked or None)
    raise refusals[0]


def _parameters(name: str, function: Function) -> tuple[int, bool]:
    """Returns the number that must be given, and whether it has *args."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise SpecError(f"{name}={function!r} must be a Python function") from None
    named = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return sum(each.default is each.empty for each in named), any(e.kind is e.VAR_POSITIONAL for e in parameters)


def _run(recording: _Trace, name: str, function: Function, words: list[str]) -> str:
    try:
        return recording.word(function(*(Traced(recording, word) for word in words)))
    except Exception as error:
        if reason := recording.refusal or (str(error) if isinstance(error, SpecError) else None):
            raise SpecError(f"the {name} function: {reason}") from None
        call = f"{name}({', '.join(word for word in words if word in INPUTS)}, *variant_args)"
        raise SpecError(
            f"{call} failed with {type(error).__name__}: {error}. Both functions get all variant_args, and {_ALLOWED}"
        ) from error
