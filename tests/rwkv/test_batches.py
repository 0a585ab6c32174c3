"""Offsets and slots of any value, in each kernel that reads them. The emulator faults on a race."""

import numpy as np
import pytest

import xqajit
from tests.rope.streaming import assert_close, profiled
from xqajit.ops.recurrent import batch
from xqajit.ops.rwkv.reference import rwkv
from xqajit.ops.rwkv_mix import reference
from xqajit.ops.rwkv_mix.call import shift

SIZE = 32


class Recurrence:
    def __init__(self, leading, pool, has_bonus=True):
        rng = np.random.default_rng(0)
        self.tokens = [*rng.standard_normal((3, *leading, 1, SIZE), np.float32)]
        self.tokens.append(rng.random((*leading, 1, SIZE), np.float32))
        self.state = rng.standard_normal((pool, 1, SIZE, SIZE), np.float32)
        self.own = {"u": rng.standard_normal((1, SIZE), np.float32)} if has_bonus else {"scale": 0.5}

    def __call__(self, **options):
        function = xqajit.wkv6 if "u" in self.own else xqajit.gated_linear_attention
        return function(*self.tokens, state=self.state, **self.own, **options).reshape(-1, SIZE)

    def reference(self, rows, slot):
        y, states = rwkv(*(x.reshape(-1, 1, SIZE)[rows] for x in self.tokens), self.state[slot], **self.own)
        return y[:, 0], states[-1]


class Gated(Recurrence):
    def __init__(self, leading, pool):
        super().__init__(leading, pool, has_bonus=False)


class Shift:
    def __init__(self, leading, pool):
        shapes, rng = [(*leading, SIZE), (pool, SIZE), (1, SIZE)], np.random.default_rng(0)
        self.x, self.state, self.lerps = (rng.standard_normal(shape, np.float32) for shape in shapes)

    def __call__(self, **options):
        return shift(self.x, self.state, list(self.lerps), **options)[0]

    def reference(self, rows, slot):
        x = self.x.reshape(-1, SIZE)[rows]
        return reference.shift(x, self.state[slot], self.lerps[:, None])[0], x[-1]


def check(op, tokens, bounds, slots, **options):
    """The documented rules, one sequence after the other."""
    want, want_state, free = np.full((tokens, SIZE), np.nan), op.state.astype(np.float64), set(range(len(op.state)))
    end = 0
    for index, offset in enumerate(bounds):
        if not end <= offset <= tokens:
            break
        rows, end = slice(end, offset), offset
        if index == 0:
            want[rows] = 0
        elif rows.start < end and (slot := index - 1 if slots is None else slots[index - 1]) in free:
            free.remove(slot)
            want[rows], want_state[slot] = op.reference(rows, slot)
    else:
        want[end:] = 0
    before = op.state.copy()
    assert_close(op(state_slots=slots, **options), want)
    assert_close(op.state, want_state)
    assert op.state[list(free)].tobytes() == before[list(free)].tobytes()


@pytest.fixture(params=["in each warp", "in a launch before"])
def checked(request, monkeypatch, emulated):
    """An engine that checks even a small batch in either way."""
    if request.param == "in a launch before":
        monkeypatch.setattr(batch, "MOST_UNSURVEYED", 0)
    return emulated()


@pytest.mark.parametrize("kind", [Recurrence, Gated, Shift])
def test_offsets_count_up_to_the_first_bad_one(checked, kind):
    bad = [-1, 0, 2, 13, 2**31 - 1, 2**32 + 5, -(2**63), 2**63 - 1]
    for offsets in [[0, 2, 4, 0, 0], [-1, 2, 4, 6, 8], [13] * 5, [12] * 5, *([1, 3, each, 8, 10] for each in bad)]:
        check(kind((12,), 4), 12, offsets, None, offsets=np.array(offsets), engine=checked)


@pytest.mark.parametrize("kind", [Recurrence, Gated, Shift])
def test_a_shared_slot_belongs_to_the_first_sequence(checked, kind):
    for slots in np.int32([1, 0, 1, 1]), np.array([2**32, 0, -1, 0]):
        check(kind((4, 2), 3), 8, range(0, 9, 2), slots, engine=checked)
        offsets = np.int32([0, 0, 0, 1, 3])  # one without tokens claims nothing
        check(kind((4,), 3), 4, offsets, slots, offsets=offsets, engine=checked)


@pytest.mark.parametrize("kind", [Recurrence, Shift])
def test_random_offsets_and_slots(checked, kind):
    rng = np.random.default_rng(0)
    for _ in range(20):
        offsets, slots = np.sort(rng.integers(0, 8, 6)), rng.integers(-1, 4, 5)
        offsets[rng.integers(6)] = rng.integers(-1, 9)
        check(kind((7,), 3), 7, offsets, slots, offsets=offsets, engine=checked)


@pytest.mark.parametrize(("kind", "count"), [(Recurrence, 60), (Recurrence, 300), (Shift, 60), (Shift, 1100)])
def test_many_sequences(engine, kind, count):
    rng = np.random.default_rng(0)
    offsets, slots = np.sort(rng.integers(0, 40, count + 1)), rng.integers(0, 30, count)
    offsets[-count // 20] = 0
    check(kind((40,), 30), 40, offsets, slots, offsets=offsets, engine=engine)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Recurrence, Shift])
def test_a_sequence_costs_no_more_in_a_batch_ten_times_as_large(emulated, kind):
    def cost(count):
        profile = profiled(emulated, kind((count,), count), offsets=np.arange(count + 1), state_slots=np.arange(count))
        return sum(profile.opcodes.values()) / count

    assert cost(batch.MOST_UNSURVEYED) < 1.7 * cost(batch.MOST_UNSURVEYED // 10)
    assert cost(700) < 1.1 * cost(70)
