"""torch's functions and methods, by name, in terms of a graph's few operations.

Each takes traced values and numbers, with torch's order and keywords. NumPy's of the same names mean the same.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xqajit import dtypes

Value = Any  # a Traced, which imports this table, or a number


def _cast(x: Value, kind: str) -> Value:
    """A variant has one type of each kind, so a cast to a narrower one changes nothing."""
    if kind == "any" or x.kind == kind:
        return x
    return x != 0 if kind == "bool" else x * 1.0 if kind == "float" else x.trace.apply("integer", x)


def _kind_of(dtype: Any) -> str:
    """Returns "any" for the arguments of `to` that name no type, such as a device."""
    name = getattr(dtype, "kind", None) or (dtype.__name__ if isinstance(dtype, type) else dtypes.name_of(dtype))
    return next((kind for kind in ("bool", "int", "float") if kind in name), "any")


def _to(x: Value, *targets: Any, dtype: Any = None, **_placement: object) -> Value:
    for target in (*targets, dtype):
        x = x if target is None or isinstance(target, bool) else _cast(x, _kind_of(target))
    return x


def _type(x: Value, dtype: Any, **_placement: object) -> Value:
    if _kind_of(dtype) == "any":
        x.trace.refuse(f"type({dtype!r}) cannot be traced; name a dtype, such as torch.int64")
    return _to(x, dtype)


def _new_tensor(x: Value, data: Value, dtype: Any = None, **_placement: object) -> Value:
    return _cast(x.trace.value(data), _kind_of(x if dtype is None else dtype))


def _full_like(x: Value, fill_value: Value, **options: Any) -> Value:
    """Like a row, it is a row, which a sum counts once for each element."""
    filled = _new_tensor(x, fill_value, **options)
    return np.where(x != 0, filled, filled) if x.terms > 1 else filled


def _new_full(x: Value, size: tuple[int, ...], fill_value: Value, **options: Any) -> Value:
    if math.prod(size) != 1:
        x.trace.refuse("a new tensor must have one element")
    return _new_tensor(x, fill_value, **options)


def _with_axis(x: Value, *_axes: object, **_named: object) -> Value:
    """A single value broadcasts against a row whatever its shape."""
    if x.terms > 1:
        x.trace.refuse("only one axis of a captured tensor can be left without an index")
    return x


def _sum(x: Value, dim: int | None = None) -> Value:
    if dim not in (None, 0, -1):
        x.trace.refuse(f"dim={dim!r} is no axis of a row; only a captured tensor's last axis can be reduced")
    return x.trace.apply("sum", x, x.terms) if x.terms > 1 else x + 0


def _of_two(function: Callable[..., Value], x: Value, other: Value = None, **options: object) -> Value:
    """With a number or with nothing, torch's `min` and `max` reduce along an axis."""
    if options or other is None or isinstance(other, int | float):
        x.trace.refuse("min and max along an axis cannot be traced; they take two values, and clamp takes numbers")
    return function(x, other)


def _clamp(x: Value, min: Value = None, max: Value = None) -> Value:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _div(x: Value, other: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "trunc":
        return np.where((x < 0) != (other < 0), -(abs(x) // abs(other)), x // other)
    return {None: operator.truediv, "floor": operator.floordiv}[rounding_mode](x, other)


def _round(x: Value) -> Value:
    """A half goes to its even neighbour."""
    low = x // 1
    return low + ((x - low > 0.5) | ((x - low == 0.5) & (low % 2 == 1)))


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    return np.where(x * beta > threshold, x, np.log(1 + np.exp(x * beta)) / beta)


def _gelu(x: Value, approximate: str = "none") -> Value:
    forms = {
        "none": lambda: x.trace.apply("erf", x * math.sqrt(0.5)),
        "tanh": lambda: np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
    }
    return 0.5 * x * (1 + forms[approximate]())


def _not_in_place(function: Callable[..., Value]) -> Callable[..., Value]:
    def call(x: Value, *arguments: Any, inplace: bool = False, **options: Any) -> Value:
        return x.trace.refuse("inplace=True cannot be traced") if inplace else function(x, *arguments, **options)

    return call


_BY_NAMES: dict[str, Callable[..., Value]] = {
    "add": lambda x, other, alpha=1: x + (other if alpha == 1 else alpha * other),
    "sub subtract": lambda x, other, alpha=1: x - (other if alpha == 1 else alpha * other),
    "mul multiply": operator.mul,
    "div divide true_divide": _div,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": lambda x, other: x - _div(x, other, "trunc") * other,
    "pow": operator.pow,
    "neg negative": operator.neg,
    "abs absolute": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: 1 * (x > 0) - (x < 0),
    "floor": lambda x: x // 1,
    "ceil": lambda x: -(-x // 1),
    "trunc": lambda x: _div(x, 1, "trunc"),
    "round": _round,
    "eq": operator.eq,
    "ne not_equal": operator.ne,
    "lt less": operator.lt,
    "le less_equal": operator.le,
    "gt greater": operator.gt,
    "ge greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "logical_and": lambda x, other: (x != 0) & (other != 0),
    "logical_or": lambda x, other: (x != 0) | (other != 0),
    "logical_xor": lambda x, other: (x != 0) ^ (other != 0),
    "logical_not": lambda x: x == 0,
    "minimum": lambda x, other: np.minimum(x, other),
    "maximum": lambda x, other: np.maximum(x, other),
    "min": partial(_of_two, np.minimum),
    "max": partial(_of_two, np.maximum),
    "clamp clip": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "where": lambda condition, input, other: np.where(condition, input, other),
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "tanh", "sin", "cos")},
    "exp2": lambda x: np.exp(x * math.log(2)),
    "expm1": lambda x: np.exp(x) - 1,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "log1p": lambda x: np.log(1 + x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: x.trace.apply("erf", x),
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "log_sigmoid": lambda x: -_softplus(-x),
    "gelu": _gelu,
    "silu": _not_in_place(lambda x: x * _sigmoid(x)),
    "relu": _not_in_place(lambda x: np.maximum(x, 0)),
    "leaky_relu": _not_in_place(lambda x, negative_slope=0.01: np.where(x < 0, x * negative_slope, x)),
    "sum": _sum,
    "mean": lambda x, dim=None: _sum(x, dim) / x.terms,
    "any": lambda x, dim=None: _sum(x != 0, dim) > 0,
    "all": lambda x, dim=None: _sum(x == 0, dim) == 0,
    "dot": lambda x, tensor: _sum(x * tensor),
    "to type_as as_tensor": _to,
    "type": _type,
    "float double half bfloat16": partial(_cast, kind="float"),
    "int long": partial(_cast, kind="int"),
    "bool": partial(_cast, kind="bool"),
    "new_tensor": _new_tensor,
    "full_like": _full_like,
    "zeros_like": partial(_full_like, fill_value=0),
    "ones_like": partial(_full_like, fill_value=1),
    "new_full": _new_full,
    "new_zeros": partial(_new_full, fill_value=0),
    "new_ones": partial(_new_full, fill_value=1),
    "unsqueeze": _with_axis,
    "clone contiguous detach": lambda x: x,
}
FUNCTIONS = {name: function for names, function in _BY_NAMES.items() for name in names.split()}
METHODS: dict[str, Callable[..., Value]] = FUNCTIONS | {
    "where": lambda x, condition, other: np.where(condition, x, other)
}
