"""A long-lived engine launches and refuses what a fresh one does, for the sweep's cases in other sizes and layouts."""

import math
import random
from functools import partial

import numpy as np
import pytest

from tests.runtime.recorder import Recorder
from xqajit.jit.op import OPS, op_of, spec_types
from xqajit.runtime.arguments import ArrayGroup

HEADS = {"head_size": 64, "num_q_heads": 8, "num_kv_heads": 2}
FIELDS = [
    ("decode", HEADS),
    ("decode", HEADS | {"max_q_len": 40, "rope_style": "neox", "mrope": True, "kv_dtype": "fp8"}),
    ("decode", HEADS | {"max_q_len": 9, "draft_mask": True, "kv_dtype": "nvfp4", "fused_append": True}),
    ("decode", HEADS | {"max_q_len": 40, "page_size": None, "batch_invariant": True}),
    ("decode", HEADS | {"max_q_len": 40, "page_size": None, "packed_keys": True}),
    ("decode", HEADS | {"beam_width": 4, "out_dtype": "fp8"}),
    ("decode", HEADS | {"max_q_len": 4, "prefixes": True}),
    ("find_prefixes", {}),
    ("mla", {"num_q_heads": 16, "max_q_len": 9}),
    ("mla", {"num_q_heads": 128, "kv_dtype": "fp8_ds_mla"}),
    ("sparse_attention", HEADS),
    ("sparse_mla", {"num_q_heads": 16}),
    ("sdpa", HEADS | {"max_q_len": 40, "mask": "boolean"}),
    ("sdpa", HEADS | {"max_q_len": 40, "dtype": "float32"}),
    ("append_kv", {"head_size": 64, "rope_style": "neox", "kv_dtype": "nvfp4"}),
    ("append_kv", {"head_size": 64}),
    ("append_mla", {}),
    ("append_index", {}),
    ("index_scores", {"num_q_heads": 64}),
    ("top_slots", {}),
    ("merge", {}),
    ("concat_mla_k", {}),
    ("rope", {"head_size": 64, "mrope": True}),
    ("rope_qkv", {"head_size": 64}),
    ("rwkv", {"head_size": 64}),
    ("rwkv", {"head_size": 64, "kind": "gla"}),
    ("gated_delta_rule", {"head_size": 64}),
    ("mamba2", {"head_size": 64, "state_size": 32}),
    ("causal_conv1d", {}),
    ("rwkv_shift", {}),
    ("rwkv_decay", {}),
    ("rwkv_gate", {}),
]
SPECS = [spec_types()[op](**fields) for op, fields in FIELDS]
SLOT_BYTES = 1 << 22
MEMORY = np.empty(200 * SLOT_BYTES, np.uint8)  # never read or written, so it takes no room


class Disguise:
    """One call's changes. Equal numbers change alike, so that most calls stay valid, and a few arrays are odd."""

    def __init__(self, draw, numbers, oddness):
        self.draw, self.oddness, self.slots, self.numbers = draw, oddness, 0, {}
        for number in numbers:
            self.numbers[number] = draw.choice([0, 1, 2, 3, number, number, 2 * number, *draw.sample(range(2, 70), 9)])

    def keep_beams_whole(self, batch, width):
        """The batch is the requests times their beams."""
        self.numbers |= {batch // width: self.numbers[batch], batch: self.numbers[batch] * width}

    def is_odd(self):
        return self.draw.random() < self.oddness

    def __call__(self, value):
        if isinstance(value, list | tuple):
            return [*map(self, value)]
        if isinstance(value, ArrayGroup):
            return value.with_members(**{name: self(each) for name, each in value.members().items()})
        if type(value) is int:
            return self.draw.choice([-1, 0, 1, 17, 2**31]) if self.is_odd() else self.numbers.get(value, value)
        return self.array(value) if isinstance(value, np.ndarray) else value

    def resized(self, shape):
        """Offsets have one entry more than the batch. A short inner axis is of heads or a mask's words, and stays."""
        if len(shape) == 1 and shape[0] not in self.numbers and shape[0] - 1 in self.numbers:
            return [self.numbers[shape[0] - 1] + 1]
        return [size if axis and size <= 2 else self.numbers.get(size, size) for axis, size in enumerate(shape)]

    def array(self, like):
        draw = self.draw
        shape = [max(0, size - (self.is_odd() and draw.randrange(2))) for size in self.resized(like.shape)]
        if math.prod(shape) * like.itemsize > SLOT_BYTES // 8:
            shape = like.shape
        order, strides, step = list(range(like.ndim)), [0] * like.ndim, like.itemsize
        if self.is_odd():
            order[:-1] = draw.sample(order[:-1], len(order[:-1]))
        for axis in reversed(order):
            strides[axis] = step * draw.choice([0, -1, 2]) if self.is_odd() and self.is_odd() else step
            step = step * shape[axis] + self.is_odd() * draw.choice([1, 16, 16, -16]) * like.itemsize
        self.slots += 1
        slot = draw.randint(1, self.slots) if self.is_odd() else self.slots
        start = (slot + 4) * SLOT_BYTES + self.is_odd() * draw.choice([1, 64, 1024]) * like.itemsize
        return np.ndarray(shape, like.dtype, MEMORY, start, strides)


def sizes_in(value):
    if isinstance(value, dict | ArrayGroup):
        value = list((value if isinstance(value, dict) else value.members()).values())
    if isinstance(value, list | tuple):
        return [size for each in value for size in sizes_in(each)]
    return [value] if type(value) is int else list(getattr(value, "shape", ())[:2])


def compare(spec, arch, seed, cases, calls):
    """The number of calls that a formula has served."""
    draw, op, served = random.Random(f"{spec} {arch} {seed}"), op_of(spec), 0
    for case in draw.choices(list(op.cases(spec)), k=cases):
        serving, sizes = Recorder(arch), sizes_in(case.arguments)
        changing = [sizes[0], *draw.sample(sizes, draw.randrange(3))]
        for _ in range(calls):
            disguise = Disguise(draw, changing, draw.choice([0, 0, 0.03, 0.15]))
            disguise.keep_beams_whole(sizes[0], getattr(spec, "beam_width", 1))
            call = partial(op.function, **{name: disguise(value) for name, value in case.arguments.items()})
            before = serving.bodies_run
            assert serving.outcome(call) == Recorder(arch).outcome(call), case.name
            served += serving.bodies_run == before
    return served


def test_every_op_has_a_spec_here():
    assert {op_of(spec).function for spec in SPECS} == {op.function for op in OPS.values()}


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_a_few_calls(spec):
    compare(spec, "sm_90a", 0, cases=2, calls=12)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100"])
@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_many_calls(spec, arch):
    assert compare(spec, arch, 1, cases=8, calls=40) > 10
