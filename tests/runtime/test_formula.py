"""A formula gives what its body would, or nothing, whatever the body does with its counts."""

import copy
import functools
import math
import random
import struct
from numbers import Integral

import numpy as np
import pytest

from xqajit.runtime.counts import maximum, minimum
from xqajit.runtime.formula import Lazy, deferred, derive
from xqajit.runtime.view import View

SERVING_ALL = {
    "arithmetic": lambda a, b: (a + b, 3 - a, -a * b, a // 4, a % 3, abs(a), ~b, a & b, 5 | a, a ^ b, a << 2, b >> 1),
    "comparisons": lambda a, b: (a < b, a >= 2, a == b, 7 * (a != b), True & (a > 0), 1 * (a <= b)),
    "extremes": lambda a, b: (minimum(a, b, 3), maximum(0, a, b)),
    "reductions": lambda a, b: (sum([a, b]), math.prod([a, 2, b])),
    "types": lambda a, b: (isinstance(a, int), isinstance(a, Integral), isinstance(a < b, bool), a == "a"),
    "dataclass": lambda a, b: View("x", 0, (a, 4), (b, 1), "int8"),
    "deferred": lambda a, b: deferred(struct.pack, "<ii", a, b),
}
SERVING_SOME = {
    "branch": lambda a, b: a if a > b else 2 * b,
    "builtins": lambda a, b: (min(a, b), max(a, 0), tuple(sorted([a, b, 1])), a in (0, 1), (a, 1) == (b, 1)),
    "division": lambda a, b: (a // b, 12 % b),
    "range": lambda a, b: (len(range(a)), b),
    "index": lambda a, b: ("abcdefghijklm"[a], "x" * b, len([0] * a), len({a, b})),
    "floats": lambda a, b: (a * 0.5, 1 / b, a / b, abs(a) ** 0.5, a < 1.5, math.ceil(b), 2**b),
    "methods": lambda a, b: (a.bit_length(), math.gcd(a, 6), divmod(a, b), f"{a:3} {b!r}"),
    "numpy": lambda a, b: (int(np.int32(3) * a), bool(b + np.int64(1) > a), float(np.float32(2) * b)),
    "ufuncs": lambda a, b: (int(np.minimum(a, b)), int((np.arange(3) * a).sum()), int((b - np.arange(3)).sum())),
    "copies": lambda a, b: (copy.copy(a), copy.deepcopy((a + b, a < b))),
    "too narrow": lambda a, b: deferred(struct.pack, "<B", a + b),
}


def outcome(function, a, b):
    try:
        return function(a, b)
    except (ZeroDivisionError, struct.error):
        return None


@pytest.mark.parametrize("name", SERVING_ALL | SERVING_SOME)
def test_a_formula_agrees_with_its_body(name):
    function, draw = (SERVING_ALL | SERVING_SOME)[name], random.Random(name)
    pairs = [(a, b) for a in range(-5, 6) for b in range(-5, 6)]
    for first in draw.sample([pair for pair in pairs if outcome(function, *pair) is not None], 8):
        formula = derive(lambda sizes: function(*sizes[0]), (first,), {(0, 0), (0, 1)})
        for pair in pairs:
            may_decline = name in SERVING_SOME and pair != first
            assert repr(formula((pair,))) in [repr(outcome(function, *pair)), *["None"] * may_decline]


def test_a_branch_keeps_all_the_counts_on_its_side():
    formula = derive(lambda sizes: sizes[0][0] + 1 if sizes[0][0] < 10 else 0, ((3,),), {(0, 0)})
    assert [formula(((count,),)) for count in (-1, 9, 10)] == [0, 10, None]


def test_the_numbers_that_did_not_vary_must_stay():
    formula = derive(lambda sizes: sizes[0][0] * sizes[0][1] * sizes[1][0], ((2, 3), (5,)), {(0, 0)})
    assert formula(((4, 3), (5,))) == 60
    assert not any(map(formula, [((4, 2), (5,)), ((4, 3), (6,)), ((4, 3, 1), (5,)), ((), (5,)), ((4, 3),)]))


def test_a_count_that_a_cache_kept_from_another_body_is_a_constant():
    kept, both = functools.cache(lambda count: count), {(0, 0), (0, 1)}
    derive(lambda sizes: kept(sizes[0][0]), ((3, 3),), both)
    formula = derive(lambda sizes: kept(sizes[0][1]), ((3, 3),), both)
    assert (formula(((9, 3),)), formula(((3, 9),))) == (3, None)


def test_a_lazy_value_belongs_to_its_own_sizes():
    formula = derive(lambda sizes: Lazy((sizes[0][0] + 1, "text'{0}")), ((3,),), {(0, 0)})
    first, second = formula(((4,),)), formula(((7,),))
    assert (first(), second()) == ((5, "text'{0}"), (8, "text'{0}"))
