"""The symbolic values on which a user's functions run, and the record of what is done with them."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from xqajit.errors import SpecError
from xqajit.ops.variant.graph import COUNTER, MOST_ARGUMENTS, MOST_AXES, MOST_TERMS, OPERATIONS, Builder, word_of
from xqajit.ops.variant.kinds import ARRAY_TYPES, ArgumentType, Kinds
from xqajit.ops.variant.spellings import FUNCTIONS, METHODS
from xqajit.runtime.libraries import LIBRARY_OF, Torch

Function = Callable[..., Any]
ALLOWED = (
    "a variant may use numbers, Python's operators, abs, indexing of variant_args and of captured torch tensors, "
    "and the common elementwise functions of NumPy and torch, such as where, minimum, maximum, exp, log, sqrt and tanh"
)
_CAPTURED = "a list or a NumPy array from outside cannot be traced; pass it in variant_args, or capture a torch tensor"


class Trace(Builder):
    refusal: str | None = None  # NumPy replaces an exception that it meets while indexing
    lift: Callable[[Any], "Traced"] | None = None  # It traces a torch tensor, where torch is in use.

    def __init__(self, arguments: int) -> None:
        super().__init__()
        self.types: list[ArgumentType | None] = [None] * arguments  # Only a captured tensor's is known.
        self.captured: dict[str, Any] = {}
        self.terms: dict[str, int] = {}  # The steps that stand for a whole row of a captured tensor have its length.

    def add(self, operation: str, *operands: str) -> str:
        name, lengths = super().add(operation, *operands), {self.terms[each] for each in operands if each in self.terms}
        if len(lengths) > 1:
            self.refuse(f"rows of {' and '.join(map(str, sorted(lengths)))} elements cannot be combined")
        if lengths and operation != "sum":
            self.terms[name] = lengths.pop()
        return name

    def capture(self, tensor: Any) -> "Traced":
        word = next((word for word, held in self.captured.items() if held is tensor), f"a{len(self.types)}")
        if word not in self.captured:
            kind = ArgumentType.of(tensor)
            if kind.name not in ARRAY_TYPES or tensor.ndim > MOST_AXES:
                self.refuse(f"a captured tensor is {kind}; it may have {MOST_AXES} axes of {', '.join(ARRAY_TYPES)}")
            if len(self.types) == MOST_ARGUMENTS:
                self.refuse(f"a variant may have {MOST_ARGUMENTS} variant_args and captured tensors at most")
            self.captured[word] = tensor
            self.types.append(kind)
        return Traced(self, word)

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = reason
        raise SpecError(reason)

    def word(self, value: object) -> str:
        if self.lift and isinstance(LIBRARY_OF[type(value)], Torch):
            value = self.lift(value)
        if isinstance(value, Traced):
            if value.trace is not self:
                self.refuse("a value from another variant's function cannot be used")
            if value.axes_left:
                return self._row(value)
            return self.add("read", value.word, *value.indices) if value.indices else value.word
        if isinstance(value, np.generic | np.ndarray) and not value.ndim:
            value = value.item()
        for kind in (bool, int, float):
            if isinstance(value, kind):
                return word_of(kind(value))
        self.refuse(_CAPTURED if hasattr(value, "__len__") else f"{type(value).__name__} cannot be traced: {ALLOWED}")

    def _row(self, value: "Traced") -> str:
        """Reads the axis that has no index, as a `sum` will step along it."""
        length, *more = value.axes_left
        if more or not 0 < length <= MOST_TERMS or any(index in self.terms for index in value.indices):
            self.refuse(
                f"a captured tensor is used with axes of {list(value.axes_left)} left; give each an index, "
                f"except for a last one of up to {MOST_TERMS} that sum, any, all or dot reduces"
            )
        name = self.add("read", value.word, *value.indices, COUNTER if length > 1 else "0")
        self.terms |= {name: length} if length > 1 else {}
        return name

    def value(self, number: object) -> "Traced":
        return Traced(self, self.word(number))

    def apply(self, operation: str, *operands: object) -> "Traced":
        if len(operands) != OPERATIONS[operation]:
            self.refuse("pow() with a modulus cannot be traced; use ** and %")
        return Traced(self, self.add(operation, *map(self.word, operands)))


def _operator(operation: str, *, reflected: bool = False) -> Callable[..., "Traced"]:
    return lambda self, *others: self.trace.apply(operation, *((*others, self) if reflected else (self, *others)))


def _is_whole_axis(key: object) -> bool:
    return isinstance(key, slice) and key.start is key.stop is key.step is None


def _refusal(reason: str) -> Callable[..., Any]:
    return lambda self, *_, **__: self.trace.refuse(reason)


class Traced:
    """A value of the kernel, or an argument with the indices that it has been given so far."""

    def __init__(self, trace: Trace, word: str, indices: tuple[str, ...] = ()) -> None:
        self.trace, self.word, self.indices = trace, word, indices

    device = "cpu"  # Functions make their constants on an index's device.

    @property
    def axes_left(self) -> tuple[int, ...]:
        """Returns the sizes of a captured tensor's axes that have no index yet."""
        held = self.trace.captured.get(self.word)
        return () if held is None else tuple(held.shape[len(self.indices) :])

    @property
    def terms(self) -> int:
        return self.trace.terms.get(self.trace.word(self), 1)

    @property
    def kind(self) -> str:
        word = self.trace.word(self)
        return Kinds(self.trace.so_far(len(self.trace.types)), self.trace.types)[word].name

    @property
    def dtype(self) -> Any:
        names = {"bool": "bool", "int": "int64", "float": "float32"}
        if self.kind not in names:
            self.trace.refuse("the type of variant_args is not known when they are traced")
        return getattr(sys.modules.get("torch", np), names[self.kind])

    def __getattr__(self, name: str) -> Callable[..., "Traced"]:
        if name not in METHODS:
            raise AttributeError(f"a traced value has no {name!r}")
        return partial(METHODS[name], self)

    def __getitem__(self, key: object) -> "Traced":
        keys = key if isinstance(key, tuple) else (key,)
        while keys and self.axes_left and (keys[-1] is Ellipsis or _is_whole_axis(keys[-1])):
            keys = keys[:-1]
        if keys and not self.word.startswith("a"):
            self.trace.refuse("only an array of variant_args or a captured tensor can be indexed")
        if self.word in self.trace.captured and len(keys) > len(self.axes_left):
            self.trace.refuse(f"a captured tensor has {len(self.axes_left)} axes left, and gets {len(keys)} indices")
        if any(each is None or each is Ellipsis or isinstance(each, slice) for each in keys):
            self.trace.refuse("an index must be one integer for each axis, with no slice")
        if len(self.indices) + len(keys) > MOST_AXES:
            self.trace.refuse(f"an array of variant_args may have {MOST_AXES} axes at most")
        return Traced(self.trace, self.word, (*self.indices, *map(self.trace.word, keys)))

    def __iter__(self) -> Iterator["Traced"]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        if not self.axes_left:
            self.trace.refuse("an array's size is not known when it is traced; pass it in variant_args")
        return self.axes_left[0]

    @classmethod
    def __torch_function__(cls, *_: object, **__: object) -> Any:
        """With this, torch takes a traced value for a tensor. `Captures` then gets the call first."""
        return NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> "Traced":
        name = ufunc.__name__
        if method != "__call__" or options or not (name in OPERATIONS or name in FUNCTIONS):
            self.trace.refuse(f"np.{name} cannot be traced in this form: {ALLOWED}")
        return self.trace.apply(name, *operands) if name in OPERATIONS else FUNCTIONS[name](*operands)

    def __array_function__(self, function: Function, _types: object, operands: tuple, options: dict) -> "Traced":
        if function not in (np.where, np.clip) or len(operands) != 3 or options:
            self.trace.refuse(f"np.{function.__name__} cannot be traced in this form: {ALLOWED}")
        return self.trace.apply("where", *operands) if function is np.where else FUNCTIONS["clip"](*operands)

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
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", reflected=True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", reflected=True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    __bool__ = _refusal(
        "a value cannot steer Python: use np.where for an `if`, & | ~ for `and`, `or`, `not` and chained comparisons, "
        "and np.minimum and np.maximum for min and max"
    )
    __index__ = __array__ = _refusal(_CAPTURED)
    __int__ = __float__ = _refusal("int(), float() and `math` cannot be traced: use //, or NumPy's exp, log and sqrt")
