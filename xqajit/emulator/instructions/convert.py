"""`cvt`: conversions among integers, floats and packed pairs."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from ..faults import Unsupported
from ..numbers import (
    INTEGERS,
    PAIRS,
    ROUNDINGS,
    TYPES,
    UNSIGNED,
    element_type,
    flush_subnormals,
    largest_finite,
    narrow,
    saturate,
)
from .operation import Operation, Step, models

Conversion = Callable[[np.ndarray], np.ndarray]

_TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_tables: dict[str, np.ndarray] = {}


@models("cvt")
def convert(op: Operation) -> Step:
    result, source = op.types(2)
    if result == "tf32":
        return op.compute(_to_tf32(op), "b32", source)
    if "e2m1x2" in (result, source):
        return _four_bits(op, result, source)
    if result in INTEGERS:
        function = _between_integers(op, result, source) if source in INTEGERS else _to_integer(op, result, source)
        return op.compute(function, result, source)

    function = _to_float(op, result, source)
    bits = f"b{8 * TYPES[result].itemsize}"
    if result in PAIRS and source not in PAIRS:

        def pack(high: np.ndarray, low: np.ndarray) -> np.ndarray:
            both = np.empty(2 * len(low), low.dtype)
            both[::2], both[1::2] = low, high
            return function(both)

        return op.compute(pack, bits, source, source)
    if TYPES[source].itemsize > 2:
        return op.compute(function, bits, source)
    # Widening 8- and 16-bit values is a main loop's most frequent conversion, and a table is much quicker.
    size, opcode = TYPES[source].itemsize, op.statement.opcode
    if opcode not in _tables:
        _tables[opcode] = function(np.arange(1 << 8 * size, dtype=UNSIGNED[size]).view(TYPES[source]))
    return op.compute(_tables[opcode].take, bits, f"b{8 * size}")


def _four_bits(op: Operation, result: str, source: str) -> Step:
    """The first of two floats goes to the high half, and a NaN becomes the largest number."""
    op.require("rn")
    if (result, source) == ("f16x2", "e2m1x2"):
        halves = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float16).view(np.uint16)
        return op.compute(lambda pair: halves[pair & 15] | halves[pair >> 4].astype(np.uint32) << 16, "b32", "b8")
    if source != "f32":
        raise Unsupported(f"a conversion from .{source} to .{result}")
    op.require("satfinite")

    def encode(values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(values, nan=6).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)

    return op.compute(lambda high, low: encode(high) << 4 | encode(low), "b8", source, source)


def _between_integers(op: Operation, result: str, source: str) -> Conversion:
    dtype = TYPES[result]
    if not op.take("sat"):
        return lambda values: values.astype(dtype)
    wanted, given = np.iinfo(dtype), np.iinfo(TYPES[source])
    return lambda values: values.clip(max(wanted.min, given.min), min(wanted.max, given.max)).astype(dtype)


def _widening(source: str, flushes: bool) -> Conversion:
    if source in INTEGERS:
        # float64 would round a 64-bit integer once before the rounding that was asked for.
        return lambda values: values.astype(np.longdouble if values.itemsize == 8 else np.float64)
    element = element_type(source)
    if flushes and source == "f32":
        return lambda values: flush_subnormals(values.astype(np.float64), element)
    return lambda values: values.view(element).astype(np.float64)


def _to_integer(op: Operation, result: str, source: str) -> Conversion:
    dtype, limits = TYPES[result], np.iinfo(TYPES[result])
    widen, make_whole = _widening(source, bool(op.take("ftz"))), _TO_WHOLE[op.require(*_TO_WHOLE)]
    op.take("sat")  # these conversions always saturate
    of_nan = np.array(1 << limits.bits - 1 if source == "f64" or limits.bits == 64 else 0, UNSIGNED[dtype.itemsize])

    def function(values: np.ndarray) -> np.ndarray:
        whole = make_whole(widen(values))
        converted = np.maximum(whole, limits.min).astype(dtype)
        converted[whole >= float(limits.max)] = limits.max
        converted[whole != whole] = of_nan.view(dtype)
        return converted

    return function


def _to_float(op: Operation, result: str, source: str) -> Conversion:
    """Builds a conversion to a float type, which returns bit patterns."""
    element, bits, flushes = element_type(result), UNSIGNED[TYPES[result].itemsize], bool(op.take("ftz"))
    rounding = op.take(*ROUNDINGS, *_TO_WHOLE) or "rn"
    stages = [_widening(source, flushes)]
    if rounding in _TO_WHOLE:
        stages.append(_TO_WHOLE[rounding])
        rounding = "rn"
    if op.take("relu"):
        stages.append(lambda values: np.maximum(values, 0))
    if op.take("sat"):
        stages.append(saturate)
    if op.take("satfinite"):
        limit = largest_finite(element)
        stages.append(lambda values: np.minimum(np.maximum(values, -limit), limit))
    elif element.itemsize == 1:
        raise Unsupported("a conversion to fp8 without .satfinite")
    if flushes and result == "f32":
        stages.append(lambda values: flush_subnormals(values, element))

    def function(values: np.ndarray) -> np.ndarray:
        for stage in stages:
            values = stage(values)
        return narrow(values, element, rounding).view(bits)

    return function


def _to_tf32(op: Operation) -> Conversion:
    rounding = op.require("rna", "rn", "rz")

    def function(values: np.ndarray) -> np.ndarray:
        bits = values.view(np.uint32)
        bias = 0xFFF + (bits >> 13 & 1) if rounding == "rn" else 0x1000 if rounding == "rna" else 0
        return np.where(values != values, 0x7FFFFFFF, bits + bias) & 0xFFFFE000

    return function
