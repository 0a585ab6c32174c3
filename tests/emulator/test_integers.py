"""Integer instructions against Python's own integers."""

import itertools

import numpy as np
import pytest

from tests.emulator.harness import evaluate, run_ptx

TYPES = {f"{letter}{bits}": f"{kind}{bits // 8}" for letter, kind in ("bu", "uu", "si") for bits in (16, 32, 64)}


def samples(name):
    bits = int(name[1:])
    values = [0, 1, 2, 7, -1, -7, 2 ** (bits - 1), 2 ** (bits - 1) - 1, 0x9E3779B97F4A7C15]
    return np.array([value % 2**bits for value in values], f"u{bits // 8}").view(TYPES[name]).tolist()


def check(instruction, result, reference, *operands):
    """An operand is a type, for its edge cases, or a list of 32-bit values. All combinations run."""
    cases = list(itertools.product(*(samples(each) if isinstance(each, str) else each for each in operands)))
    dtypes = [TYPES[each] if isinstance(each, str) else "u4" for each in operands]
    arrays = [np.array(column, dtype) for column, dtype in zip(zip(*cases, strict=True), dtypes, strict=True)]
    got = evaluate(instruction, TYPES["u" + result[1:]], *arrays).tolist()
    for case, value in zip(cases, got, strict=True):
        want = reference(*case)
        assert want is None or value == want % 2 ** int(result[1:]), case


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else None


@pytest.mark.parametrize("name", ["u16", "s16", "u32", "s32", "u64", "s64"])
@pytest.mark.parametrize("opcode", ["sub", "mul.lo", "mul.hi", "div", "rem", "min"])
def test_arithmetic(opcode, name):
    references = {
        "sub": lambda a, b: a - b,
        "mul.lo": lambda a, b: a * b,
        "mul.hi": lambda a, b: a * b >> int(name[1:]),
        "div": quotient,
        "rem": lambda a, b: a - b * quotient(a, b) if b else None,
        "min": min,
    }
    check(f"{opcode}.{name}", name, references[opcode], name, name)


COUNTS = [0, 1, 5, 16, 31, 32, 33, 64, 0x10003, 0xFFFFFFFF]
FIELDS = [0, 3, 8, 30, 32, 40]


def field(a, start, length, signed):
    value = a >> start & (1 << length) - 1
    return value - (value >> length - 1 << length) if signed and length else value


def insert(a, b, start, length):
    mask = (1 << length) - 1 << start
    return b & ~mask | a << start & mask


def permute(a, b, selector):
    data = (b << 32 | a).to_bytes(8, "little")
    nibbles = [selector >> shift & 15 for shift in (0, 4, 8, 12)]
    return int.from_bytes(bytes(255 * (data[n & 7] >> 7) if n & 8 else data[n] for n in nibbles), "little")


def signed_bytes(a):
    return np.array([a % 2**32], "u4").view("i1").astype(int)


CASES = [
    ("add.sat.s32", "s32", lambda a, b: max(-(2**31), min(a + b, 2**31 - 1)), "s32", "s32"),
    ("max.s32.relu", "s32", lambda a, b: max(a, b, 0), "s32", "s32"),
    ("mul.wide.s32", "s64", lambda a, b: a * b, "s32", "s32"),
    ("mul.wide.u16", "u32", lambda a, b: a * b, "u16", "u16"),
    ("mad.wide.u32", "u64", lambda a, b, c: a * b + c, "u32", "u32", "u64"),
    ("mad.lo.s32", "s32", lambda a, b, c: a * b + c, "s32", "s32", "s32"),
    ("mad.hi.s32", "s32", lambda a, b, c: (a * b >> 32) + c, "s32", "s32", "s32"),
    ("mul24.lo.s32", "s32", lambda a, b: field(a, 0, 24, True) * field(b, 0, 24, True), "s32", "s32"),
    ("sad.u32", "u32", lambda a, b, c: abs(a - b) + c, "u32", "u32", "u32"),
    ("abs.s32", "s32", abs, "s32"),
    ("neg.s64", "s64", lambda a: -a, "s64"),
    ("not.b16", "b16", lambda a: ~a, "b16"),
    ("cnot.b32", "b32", lambda a: int(not a), "b32"),
    ("xor.b64", "b64", lambda a, b: a ^ b, "b64", "b64"),
    ("lop3.b32 %0, %1, %2, %3, 0xCA;", "b32", lambda a, b, c: a & b | ~a & c, "b32", "b32", "b32"),
    *[(f"shl.{name}", name, lambda a, n: a << min(n, 64), name, COUNTS) for name in ("b16", "b32", "b64")],
    *[(f"shr.{name}", name, lambda a, n: a >> n, name, COUNTS) for name in ("s16", "u32", "s32", "s64")],
    ("shr.s16 %0, %1, 40;", "s16", lambda a: a >> 40, "s16"),
    ("shf.l.wrap.b32", "b32", lambda a, b, n: (b << 32 | a) << n % 32 >> 32, "b32", "b32", COUNTS),
    ("shf.r.clamp.b32", "b32", lambda a, b, n: (b << 32 | a) >> min(n, 32), "b32", "b32", COUNTS),
    ("bfe.u32", "u32", lambda a, s, n: field(a, s, n, False), "u32", FIELDS, FIELDS),
    ("bfe.s32", "s32", lambda a, s, n: field(a, s, n, True), "s32", FIELDS, FIELDS),
    ("bfe.s64", "s64", lambda a, s, n: field(a, s, n, True), "s64", FIELDS, FIELDS),
    ("bfe.s32 %0, %1, 8, 8;", "s32", lambda a: field(a, 8, 8, True), "s32"),
    ("bfe.u64 %0, %1, 60, 4;", "u64", lambda a: a >> 60, "u64"),
    ("add.s16x2", "b32", lambda a, b: (a + b) % 2**16 + ((a >> 16) + (b >> 16) << 16), "b32", "b32"),
    ("bfi.b32", "b32", insert, "b32", [0, 0xA5A5A5A5], FIELDS, FIELDS),
    ("bmsk.clamp.b32", "b32", lambda s, n: (1 << n) - 1 << s, FIELDS, FIELDS),
    ("szext.wrap.s32", "s32", lambda a, n: field(a, 0, n % 32, True), "s32", FIELDS),
    ("prmt.b32", "b32", permute, "b32", "b32", [0x3210, 0x7654, 0x5140, 0xF8B3, 0xFFFF0123]),
    ("prmt.b32 %0, %1, %2, 0x9C62;", "b32", lambda a, b: permute(a, b, 0x9C62), "b32", "b32"),
    ("popc.b64", "u32", int.bit_count, "b64"),
    ("clz.b32", "u32", lambda a: 32 - a.bit_length(), "b32"),
    ("clz.b64", "u32", lambda a: 64 - a.bit_length(), "b64"),
    ("bfind.s32", "u32", lambda a: max(a, ~a).bit_length() - 1, "s32"),
    ("bfind.shiftamt.u32", "u32", lambda a: 32 - a.bit_length() if a else -1, "u32"),
    ("brev.b32", "b32", lambda a: int(f"{a:032b}"[::-1], 2), "b32"),
    ("dp4a.s32.s32", "s32", lambda a, b, c: int(signed_bytes(a) @ signed_bytes(b)) + c, "s32", "s32", [0, 5]),
    ("cvt.s64.s32", "s64", lambda a: a, "s32"),
    ("cvt.u64.s16", "u64", lambda a: a, "s16"),
    ("cvt.s32.s8", "s32", lambda a: field(a, 0, 8, True), "s32"),
    ("cvt.u16.u64", "u16", lambda a: a, "u64"),
    ("cvt.sat.s8.s32", "s32", lambda a: max(-128, min(a, 127)), "s32"),
    ("cvt.sat.u32.s64", "u32", lambda a: max(0, min(a, 2**32 - 1)), "s64"),
    ("set.lt.u32.s32", "u32", lambda a, b: -(a < b), "s32", "s32"),
    ("set.hs.u32.u64", "u32", lambda a, b: -(a >= b), "u64", "u64"),
    ("slct.b32.s32", "b32", lambda a, b, c: a if c >= 0 else b, [1], [2], "s32"),
    ("mov.b64 %0, {%1, %2};", "b64", lambda a, b: b << 32 | a, "b32", "b32"),
    ("mov.b64 {_, %0}, %1;", "b32", lambda a: a >> 32, "b64"),
    ("{ .reg .b128 x; mov.b128 x, {%1, %2}; mov.b128 {_, %0}, x; }", "b64", lambda a, b: b, "b64", "b64"),
    ("{ .reg .b64 x; add.cc.u64 x, %1, %2; addc.u64 %0, 5, 0; }", "u64", lambda a, b: 5 + (a + b >> 64), "u64", "u64"),
    ("{ .reg .b32 x; sub.cc.u32 x, %1, %2; subc.u32 %0, 5, 0; }", "u32", lambda a, b: 5 - (a < b), "u32", "u32"),
    (
        "{ .reg .b32 x; mad.lo.cc.u32 x, %1, %2, %3; madc.hi.u32 %0, %1, %2, 0; }",
        *("u32", lambda a, b, c: a * b + c >> 32, "u32", "u32", "u32"),
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_instruction(case):
    check(*case)


def test_two_predicates_combine_with_a_negated_third():
    got = run_ptx("""
        setp.lt.u32 %p0, %r0, 8;
        setp.lt.and.u32 %p1|%p2, %r0, 16, !%p0;
        selp.b32 %r1, 1, 0, %p1;
        @%p2 add.u32 %r1, %r1, 2;""")
    assert got.tolist() == [0] * 8 + [1] * 8 + [2] * 16
