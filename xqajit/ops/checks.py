"""Checks of arguments that several ops take."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.ops.cache_formats import FORMATS
from xqajit.runtime.params import Block, member
from xqajit.runtime.view import View, array

INT_MAX = 2**31 - 1
ANY_FLOAT = ("float32", "float16", "bfloat16")  # templates/common/any_float.cuh has this order.
_SCALED = [name for name, stored in FORMATS.items() if stored.scaled]
_FLOAT_MAX, _FLOAT_TINY = float(np.finfo(np.float32).max), float(np.finfo(np.float32).tiny)


def integer(name: str, value: Any, lowest: int = 1, highest: int = INT_MAX) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = value if isinstance(value, int) else int(value)  # int() would pin a count to this value
        if lowest <= number <= highest:
            return number
    raise InputError(f"{name}={value!r} must be an integer from {lowest} to {highest}")


def real(name: str, value: Any, *, positive: bool = False) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    number = (value if isinstance(value, int) else float(value)) if is_number else math.nan
    if not (_FLOAT_TINY if positive else -_FLOAT_MAX) <= number <= _FLOAT_MAX:
        raise InputError(f"{name}={value!r} must be a {'positive ' * positive}number that float32 can hold")
    return float(number)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name}={value!r} must be True or False")
    return bool(value)


def invariance(value: Any) -> tuple[bool, bool]:
    """Tells whether `batch_invariant` is on, and whether it holds for each token."""
    by_token = isinstance(value, str) and value == "tokens"
    if not by_token and not isinstance(value, bool | np.bool_):
        raise InputError(f'batch_invariant={value!r} must be True, False or "tokens"')
    return bool(value), by_token


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name}={value!r} must be one of {', '.join(allowed)}")
    return value


def stored_type(view: View, kv_dtype: object = None) -> str:
    """Returns what an array's bytes mean: uint8 stands for fp8."""
    if kv_dtype is None:
        return "float8_e4m3" if view.dtype == "uint8" else view.dtype
    stated = dtypes.parse("kv_dtype", kv_dtype, (*dtypes.HALVES, *dtypes.QUANTIZED), InputError)
    if stated != view.dtype and not (view.dtype == "uint8" and stated in dtypes.FP8):
        raise InputError(f"kv_dtype={kv_dtype!r} contradicts {view.name}, which has type {view.dtype}")
    return stated


class Scale(Block):
    """real = stored × scale: a number, or an array. The macro of templates/common/scale.cuh reads it."""

    value: float = member("float", name="{}")
    values: View | None = member("const float*", name="{}s")
    stride: int = member("int", name="{}_stride")


def scale(name: str, value: Any, dtype: str, heads: int = 1) -> Scale:
    """Returns the scale of an array whose stored type is `dtype`: one value, or one for each of `heads`."""
    if value is None:
        return Scale(value=1.0, values=None, stride=0)
    if dtype not in _SCALED and (isinstance(value, View) or real(name, value) != 1.0):
        raise InputError(f"{name}={value!r} was given for {dtype} data; only 8-bit types and nvfp4 have such a scale")
    if not isinstance(value, View):
        return Scale(value=real(name, value, positive=True), values=None, stride=0)
    array(name, value, ["float32"])
    if value.size != 1 and value.shape != (heads,):
        allowed = "one value" + f", or one for each of the {heads} KV heads" * (heads > 1)
        raise InputError(f"{name} has shape {list(value.shape)}; it must hold {allowed}")
    return Scale(value=1.0, values=value, stride=int(value.size > 1))


def optional_count(name: str, value: Any, lowest: int = 1) -> int | None:
    """Returns a window, a chunk or a look-ahead. One beyond any length means the same as the longest."""
    _refuse_as_off(name, value, lowest)
    return None if value is None else min(integer(name, value, lowest, 2**63 - 1), INT_MAX)


def optional_positive(name: str, value: Any) -> float | None:
    _refuse_as_off(name, value, _FLOAT_TINY)
    return None if value is None else real(name, value, positive=True)


def _refuse_as_off(name: str, value: Any, lowest: float) -> None:
    """Other libraries turn a feature off with 0, -1, False or (-1, -1)."""
    parts = value if isinstance(value, tuple) and value else [value]
    if all(isinstance(part, Real) and part in (0, -1) and (float(part) < lowest or part is False) for part in parts):
        raise InputError(f"{name}={value!r} is no value of it; to turn it off, pass None")
