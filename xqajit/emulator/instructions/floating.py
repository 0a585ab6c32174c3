"""Floating-point arithmetic.

Results are computed in float64 and rounded once more, so they do not depend on which of NumPy's SIMD loops a lane
falls into. The `.approx` forms give the rounded true value, which is within the hardware's error bounds.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ..faults import Unsupported
from ..numbers import ROUNDINGS, TYPES, UNSIGNED, element_type, flush_subnormals, narrow, saturate, smallest_normal
from .operation import Operation, Step, models

_ARITHMETIC_TYPES = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64")
_BASIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}


def _rounded(op: Operation, function: Callable[..., np.ndarray], count: int, rounding: str = "") -> Step:
    """Returns a step that widens each element, applies `function`, and rounds."""
    name = op.type(*_ARITHMETIC_TYPES)
    element, packed, flushes = element_type(name), TYPES[name], op.take("ftz")
    if name == "f64" and rounding not in ("", "rn"):
        raise Unsupported(f"the rounding .{rounding} of .f64")

    def compute(*sources: np.ndarray) -> np.ndarray:
        values = [source.view(element).astype(np.float64) for source in sources]
        if flushes:
            exact = flush_subnormals(function(*[flush_subnormals(each, element) for each in values]), element)
        else:
            exact = function(*values)
        return narrow(exact, element, rounding or "rn").view(packed)

    return op.compute(compute, name, *[name] * count)


def _clamped(op: Operation, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    if op.take("sat"):
        return lambda *values: saturate(function(*values))
    if op.name == "fma" and op.take("relu"):
        return lambda *values: np.maximum(function(*values), 0)
    return function


def _add_to_odd(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Returns a float64 sum that is made odd where it is inexact, so that a directed rounding of it is still right."""
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)
    nudged = (np.abs(error) > 0) & (total.view(np.uint64) & 1 == 0)
    return np.where(nudged, np.nextafter(total, np.copysign(np.inf, error)), total)


@models(*_BASIC, floats=True)
def basic(op: Operation) -> Step:
    name, rounding = op.type(), op.take(*ROUNDINGS)
    function: Callable[..., np.ndarray] = _BASIC[op.name]
    if rounding in ("", "rn"):
        if name in ("f32", "f64") and not op.modifiers:
            return op.ufunc(_BASIC[op.name], name, name, name)
    elif op.name != "mul":
        function = _add_to_odd if op.name == "add" else lambda a, b: _add_to_odd(a, -b)
    return _rounded(op, _clamped(op, function), 2, rounding)


@models("fma", "mad", floats=True)
def fused_multiply_add(op: Operation) -> Step:
    name, rounding = op.type(), op.require(*ROUNDINGS)
    if name == "f32" and rounding == "rn" and not op.modifiers:
        return op.compute(lambda a, b, c: a.astype(np.float64) * b + c, name, name, name, name)
    if name == "f64":
        return _rounded(op, _fma_of_doubles, 3, rounding)
    add = np.add if rounding == "rn" else _add_to_odd
    return _rounded(op, _clamped(op, lambda a, b, c: add(a * b, c)), 3, rounding)


def _fma_of_doubles(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Keeps the product's rounding error (Dekker), on which the maths library's range reductions rely."""

    def halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled = x * (2**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part) + product_error
    return np.where(np.isfinite(error) & (error != 0), total + error, total)


@models("div", floats=True)
def divide(op: Operation) -> Step:
    mode = op.require("approx", "full", *ROUNDINGS)
    if mode == "approx":  # it multiplies by a reciprocal that underflows for large divisors
        return _rounded(op, lambda a, b: np.where(np.abs(b) > 2.0**126, a * np.copysign(0, b), a / b), 2)
    return _rounded(op, np.divide, 2, "rn" if mode == "full" else mode)


@models(*_FUNCTIONS, floats=True)
def elementary_function(op: Operation) -> Step:
    mode = op.require("approx", *(ROUNDINGS if op.name in ("rcp", "sqrt") else ()))
    return _rounded(op, _FUNCTIONS[op.name], 1, "rn" if mode == "approx" else mode)


@models("min", "max", floats=True)
def extremum(op: Operation) -> Step:
    name, keeps_nan, largest = op.type(), op.take("NaN"), op.name == "max"
    count = len(op.operands(3, 4)) - 1

    def choose(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        # -0 is below +0, and a NaN loses unless the instruction asks for it.
        better = (a > b if largest else a < b) | (a == b) & (np.signbit(a) != largest)
        return np.where(better | (a != a if keeps_nan else b != b), a, b)

    if name == "f32" and count == 2 and not op.modifiers:
        return op.compute(choose, name, name, name)
    if count == 3 and op.take("abs"):
        return _rounded(op, lambda *values: reduce(choose, map(np.abs, values)), count)
    return _rounded(op, lambda *values: reduce(choose, values), count)


@models("abs", "neg", floats=True)
def change_sign(op: Operation) -> Step:
    name, function = op.type(), np.absolute if op.name == "abs" else np.negative
    return op.ufunc(function, name, name) if name in ("f32", "f64") and not op.modifiers else _rounded(op, function, 1)


@models("copysign", floats=True)
def copy_sign(op: Operation) -> Step:
    name = op.type("f32", "f64")
    return op.compute(lambda sign, magnitude: np.copysign(magnitude, sign), name, name, name)


@models("testp", floats=True)
def classify(op: Operation) -> Step:
    name = op.type("f32", "f64")

    def subnormal(a: np.ndarray) -> np.ndarray:
        return (np.abs(a) < smallest_normal(a.dtype)) & (a.view(UNSIGNED[a.itemsize]) << 1 != 0)

    tests: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: a == a,
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ~subnormal(a),  # PTX counts zero as normal
        "subnormal": subnormal,
    }
    return op.compute(tests[op.require(*tests)], "pred", name)
