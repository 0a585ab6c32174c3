"""Integer arithmetic, logic and bit manipulation."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..faults import Unsupported
from ..lanes import Lanes
from ..numbers import INTEGERS, TYPES, UNSIGNED
from .operation import Operation, Step, compute_step, models, ufunc_step

_ARITHMETIC = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}
_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def _bits(name: str) -> int:
    return 8 * TYPES[name].itemsize


def _unsigned(values: np.ndarray) -> np.ndarray:
    return values.view(UNSIGNED[values.itemsize])


def _low_bits(count: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Returns masks of the lowest bits.

    NumPy shifts everything out at counts beyond the width, so these give all ones.
    """
    return ~(~np.zeros(1, dtype) << count.astype(dtype))


@models(*_ARITHMETIC, "addc", "subc")
def arithmetic(op: Operation) -> Step:
    if op.name in ("add", "min", "max") and (pair := op.take("u16x2", "s16x2")):
        half, on_halves = TYPES[pair[:3]], _ARITHMETIC[op.name]
        return op.compute(lambda a, b: on_halves(a.view(half), b.view(half)).view(np.uint32), "b32", "b32", "b32")
    name = op.type(*INTEGERS)
    if op.name in ("addc", "subc") or (op.name in ("add", "sub") and "cc" in op.modifiers):
        return _with_carry(op, name, 2, lambda a, b: (a, b))
    function = _ARITHMETIC[op.name]
    if name == "s32" and op.name in ("add", "sub") and op.take("sat"):
        return op.compute(lambda a, b: function(a, b, dtype=np.int64).clip(-(2**31), 2**31 - 1), name, name, name)
    if name == "s32" and op.name in ("min", "max") and op.take("relu"):
        return op.compute(lambda a, b: np.maximum(function(a, b), 0), name, name, name)
    return op.ufunc(function, name, name, name)


def _with_carry(op: Operation, name: str, count: int, terms: Callable[..., tuple[np.ndarray, np.ndarray]]) -> Step:
    carry, sets_carry, uses_carry = op.machine.registers.carry, op.take("cc"), op.name.endswith("c")
    subtracts = op.name.startswith("sub")
    destination, *texts = op.operands(1 + count)
    target, sources = _unsigned(op.target(destination, name)), [op.source(text, name) for text in texts]

    def step(lanes: Lanes) -> None:
        a, b = map(_unsigned, terms(*sources))
        incoming = carry.astype(a.dtype) * uses_carry
        result = a - b - incoming if subtracts else a + b + incoming
        if sets_carry:
            overflow = (a < b) | (a - b < incoming) if subtracts else (a + b < a) | (result < incoming)
            np.copyto(carry, overflow, where=lanes.mask)
        np.copyto(target, result, where=lanes.mask)

    return step


def _high_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.itemsize == 8:
        return (a.astype(object) * b.astype(object) >> 64).astype(a.dtype)
    return (np.multiply(a, b, dtype=f"{a.dtype.kind}8") >> 8 * a.itemsize).astype(a.dtype)


@models("mul", "mad", "madc")
def multiply(op: Operation) -> Step:
    name, half = op.type(*INTEGERS), op.require("lo", "hi", "wide")
    if half == "wide":
        wide = f"{name[0]}{2 * _bits(name)}"
        dtype = TYPES[wide]
        if op.name == "mul":
            return op.compute(lambda a, b: a.astype(dtype) * b.astype(dtype), wide, name, name)
        return op.compute(lambda a, b, c: a.astype(dtype) * b.astype(dtype) + c, wide, name, name, wide)
    product = np.multiply if half == "lo" else _high_product
    if op.name == "mul":
        return op.ufunc(np.multiply, name, name, name) if half == "lo" else op.compute(product, name, name, name)
    if op.name == "madc" or "cc" in op.modifiers:
        return _with_carry(op, name, 3, lambda a, b, c: (product(a, b), c))
    return op.compute(lambda a, b, c: product(a, b) + c, name, name, name, name)


@models("mul24", "mad24")
def multiply_24_bits(op: Operation) -> Step:
    name, shift = op.type("u32", "s32"), 16 if op.require("lo", "hi") == "hi" else 0

    def product(a: np.ndarray, b: np.ndarray, c: np.ndarray | int = 0) -> np.ndarray:
        return (np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64) >> shift) + c

    return op.compute(product, name, *[name] * (2 if op.name == "mul24" else 3))


@models("div", "rem")
def divide(op: Operation) -> Step:
    """Division truncates. By zero it does not trap, and here gives 0."""
    name = op.type(*INTEGERS)
    if op.name == "rem":
        return op.ufunc(np.fmod, name, name, name)
    if name[0] == "u":
        return op.ufunc(np.floor_divide, name, name, name)
    return op.compute(lambda a, b: (a - np.fmod(a, b)) // b, name, name, name)


@models("abs", "neg")
def change_sign(op: Operation) -> Step:
    name = op.type("s16", "s32", "s64")
    return op.ufunc(np.absolute if op.name == "abs" else np.negative, name, name)


@models("sad")
def add_absolute_difference(op: Operation) -> Step:
    name = op.type(*INTEGERS)
    return op.compute(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, name, name, name, name)


@models(*_LOGIC)
def logic(op: Operation) -> Step:
    name = op.type(*INTEGERS, "pred")
    return op.ufunc(_LOGIC[op.name], name, name, name)


@models("not", "cnot")
def invert(op: Operation) -> Step:
    name = op.type(*INTEGERS, "pred")
    return op.ufunc(np.invert if op.name == "not" else np.logical_not, name, name)


@models("lop3")
def three_input_logic(op: Operation) -> Step:
    name = op.type("b32")
    target, *texts, table = op.operands(5)
    rows = [row for row in range(8) if op.immediate(table) >> row & 1]

    def function(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        result = np.zeros_like(a)
        first, second, third = (~a, a), (~b, b), (~c, c)
        for row in rows:
            result |= first[row >> 2] & second[row >> 1 & 1] & third[row & 1]
        return result

    return compute_step(function, op.target(target, name), *(op.source(text, name) for text in texts))


@models("shl", "shr")
def shift(op: Operation) -> Step:
    name, function = op.type(*INTEGERS), np.left_shift if op.name == "shl" else np.right_shift
    target, value, count = op.operands(3)
    if count.isdigit():
        limited = op.source(str(min(op.immediate(count), 64)), name)
        return ufunc_step(function, op.target(target, name), op.source(value, name), limited)
    if _bits(name) == 32:
        return op.ufunc(function, name, name, name)
    return op.compute(lambda a, b: function(a, np.minimum(b, 64).astype(a.dtype)), name, name, "u32")


@models("shf")
def funnel_shift(op: Operation) -> Step:
    name, left, clamps = op.type("b32"), op.require("l", "r") == "l", op.require("clamp", "wrap") == "clamp"

    def function(low: np.ndarray, high: np.ndarray, count: np.ndarray) -> np.ndarray:
        count = np.minimum(count, 32) if clamps else count & 31
        return high << count | low >> 32 - count if left else low >> count | high << 32 - count

    return op.compute(function, name, name, name, name)


@models("bfe")
def extract_field(op: Operation) -> Step:
    name = op.type("u32", "s32", "u64", "s64")
    dtype = TYPES[name]
    target, value, *place = op.operands(4)
    if all(map(str.isdigit, place)) and 0 < int(place[1]) <= _bits(name) - int(place[0]):
        spare = _bits(name) - int(place[1])
        left, right = op.source(str(spare - int(place[0])), name), op.source(str(spare), name)
        return compute_step(lambda a: a << left >> right, op.target(target, name), op.source(value, name))

    def function(a: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
        length = length & 255
        shifted, mask = a >> (start & 255).astype(dtype), _low_bits(length, dtype)
        if dtype.kind == "u":
            return shifted & mask
        negative = (shifted >> (length - 1 & 255).astype(dtype) & 1 != 0) & (length != 0)
        return np.where(negative, shifted | ~mask, shifted & mask)

    return op.compute(function, name, name, "u32", "u32")


@models("bfi")
def insert_field(op: Operation) -> Step:
    name = op.type("b32", "b64")

    def function(field: np.ndarray, base: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
        start = (start & 255).astype(base.dtype)
        mask = _low_bits(length & 255, base.dtype) << start
        return base & ~mask | field << start & mask

    return op.compute(function, name, name, name, "u32", "u32")


@models("bmsk", "szext")
def mask_or_extend(op: Operation) -> Step:
    name, clamps = op.type("b32", "u32", "s32"), op.require("clamp", "wrap") == "clamp"

    def limit(count: np.ndarray) -> np.ndarray:
        return np.minimum(count, 32) if clamps else count & 31

    def extend(a: np.ndarray, count: np.ndarray) -> np.ndarray:
        spare = (32 - limit(count)).astype(a.dtype)
        return a << spare >> spare

    if op.name == "szext":
        return op.compute(extend, name, name, "u32")
    return op.compute(lambda start, count: _low_bits(limit(count), count.dtype) << limit(start), name, "u32", "u32")


@lru_cache(maxsize=64)
def _plan_permutation(selectors: bytes) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns each result byte's place in a and b laid end to end, and whether it is a sign. Selectors seldom vary."""
    choices = np.frombuffer(selectors, np.uint32)[:, None] >> np.arange(0, 16, 4)
    signs, own_bytes = (choices & 8 != 0).ravel(), 4 * np.arange(len(choices))[:, None]
    return (own_bytes + (choices & 3) + (choices & 4) * len(choices)).ravel(), signs if signs.any() else None


@models("prmt")
def permute_bytes(op: Operation) -> Step:
    name = op.type("b32")

    def function(a: np.ndarray, b: np.ndarray, selectors: np.ndarray) -> np.ndarray:
        places, signs = _plan_permutation(selectors.tobytes())
        chosen = np.concatenate((a, b)).view(np.int8).take(places)
        return (chosen if signs is None else np.where(signs, chosen >> 7, chosen)).view(np.uint32)

    return op.compute(function, name, name, name, name)


def _bit_length(values: np.ndarray) -> np.ndarray:
    for distance in (1, 2, 4, 8, 16, 32):
        values = values | values >> distance
    return np.bitwise_count(values).astype(np.int32)


@models("popc", "clz")
def count_bits(op: Operation) -> Step:
    name = op.type("b32", "b64")
    return op.compute(np.bitwise_count if op.name == "popc" else lambda a: _bits(name) - _bit_length(a), "u32", name)


@models("bfind")
def find_top_bit(op: Operation) -> Step:
    name, as_shift = op.type("u32", "s32", "u64", "s64"), op.take("shiftamt")

    def function(a: np.ndarray) -> np.ndarray:
        length = _bit_length(_unsigned(np.where(a < 0, ~a, a)))
        return np.where(length == 0, -1, _bits(name) - length) if as_shift else length - 1

    return op.compute(function, "s32", name)


@models("brev")
def reverse_bits(op: Operation) -> Step:
    name = op.type("b32", "b64")
    return op.compute(lambda a: _REVERSED_BYTES[a.byteswap().view(np.uint8)].view(a.dtype), name, name)


@models("dp4a", "dp2a")
def dot_product(op: Operation) -> Step:
    first, second = op.types(2)
    if not {first, second} <= {"u32", "s32"}:
        raise Unsupported(op.statement.opcode)
    count = int(op.name[2])
    start = 2 if count == 2 and op.require("lo", "hi") == "hi" else 0

    def function(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        left = a.view(f"{a.dtype.kind}{4 // count}").reshape(-1, count).astype(np.int64)
        return (left * b.view(f"{b.dtype.kind}1").reshape(-1, 4)[:, start : start + count]).sum(axis=1) + c

    return op.compute(function, "u32", first, second, "u32")
