"""A server's steps, with any lengths, slots and accepted counts. The emulator faults on a race or a stray access."""

import math

import numpy as np
import pytest

import xqajit
from tests.marks import quick_only
from tests.recurrent.running import CONVOLUTION, DELTA, KDA, MAMBA, RECURRENCES, WKV, case_of, check_step
from tests.rope.streaming import profiled
from xqajit import dtypes
from xqajit.jit.call import Call
from xqajit.jit.op import op_of
from xqajit.ops.recurrent import batch
from xqajit.ops.recurrent.cases import Step, large_step


def random_step(seed):
    """About a third of the entries are bad, or make a sequence padding."""
    rng, sequences, columns = np.random.default_rng(seed), 6, 3
    counts = rng.choice([0, 1, 1, 2, 3, 4, 15, 16, 33, 65], sequences)
    slots = rng.permutation(sequences * columns) + 1
    slots = np.where(rng.random(slots.shape) < 0.15, rng.choice([-1, 0, 99, *slots[:5]], slots.shape), slots)
    drawn = {
        "seq_lens": (counts + rng.choice([0, 0, 5, 5, 5, 5, -1], sequences)) * (rng.random(sequences) < 0.9),
        "accepted": rng.choice([1, 2, 3, 3, 4, -1], sequences)
        * (rng.random(sequences) < np.where(counts < 5, 0.8, 0.1)),
    }
    options = {name: x.tolist() for name, x in drawn.items()} | {"null_slot": 0, "max_q_len": int(rng.choice([3, 33]))}
    options = {name: x for name, x in options.items() if rng.random() < 0.7}
    return Step(
        f"seed {seed}",
        counts.tolist(),
        options | {"state_slots": slots.reshape(sequences, columns).astype(rng.choice(["int32", "int64"]))},
        pool=sequences * columns + 1,
        heads=1,
        **{name: bool(rng.integers(2)) for name in ("half_gates", "raw_gates", "transposed")},
        aligned=rng.random() < 0.8,
        state_dtype=str(rng.choice(["float32", "float16", "bfloat16"])),
        seed=seed,
    )


@pytest.mark.parametrize("seed", quick_only(range(4), range(24)))
@pytest.mark.parametrize("spec", [KDA, MAMBA, WKV, CONVOLUTION], ids=str)
def test_a_random_step(emulated, monkeypatch, spec, seed):
    monkeypatch.setattr(batch, "MOST_UNSURVEYED", 256 * (seed % 2))
    check_step(emulated(sm_count=1), spec, random_step(seed + 100 * len(str(spec))))


@pytest.mark.parametrize("spec", [MAMBA, CONVOLUTION], ids=str)
def test_dense_prefills_whose_chunks_straddle_the_windows(engine, spec):
    check_step(engine, spec, Step("", [75] * 3, heads=1))


def test_more_long_sequences_than_the_scan_has_blocks(emulated):
    counts = [16, *[0] * 30, 17, 1, 66, *[16] * 3]
    check_step(emulated(sm_count=1), MAMBA, Step("", counts, {"max_q_len": 66}, heads=1))


@pytest.mark.slow
def test_a_large_mixed_batch_takes_four_launches(emulated):
    engine = emulated()
    with engine.emulator.profile() as profile:
        check_step(engine, MAMBA, large_step())
    assert profile.launches == 4


def test_the_survey_takes_no_memory_for_unused_slots(engine, monkeypatch):
    """Slots that are this far apart also share the buckets of its hash table."""
    monkeypatch.setattr(batch, "MOST_UNSURVEYED", 0)
    sizes, empty = [], Call.empty
    monkeypatch.setattr(Call, "empty", lambda *given: sizes.append(math.prod(given[2])) or empty(*given))
    slots = np.int32([0, 987, 610, 987, 1597, 0, 2584, 610])
    x, state = np.ones((8, 1, 16), dtypes.NUMPY["bfloat16"]), np.zeros((3000, 3, 16), np.float32)
    y = xqajit.causal_conv1d(x, np.ones((16, 4), np.float32), state, state_slots=slots, engine=engine)
    assert np.flatnonzero(np.isnan(y[:, 0, 0])).tolist() == [3, 5, 7]
    assert np.flatnonzero(state.any(axis=(1, 2))).tolist() == sorted(set(slots))
    assert len(sizes) == 2 and max(sizes) <= y.size


@pytest.mark.parametrize("spec", RECURRENCES, ids=str)
def test_a_decode_moves_its_state_once_in_one_launch(emulated, spec):
    given = case_of(spec, Step("", [1, 1], {"max_q_len": 1, "state_slots": [1, 0]})).arguments
    profile = profiled(emulated, op_of(spec).function, **given)
    assert profile.launches == 1
    for moved in profile.global_bytes_read, profile.global_bytes_written:
        assert given["state"].nbytes < moved < 1.4 * given["state"].nbytes


def test_a_prefill_takes_a_fraction_of_the_instructions_on_tensor_cores(emulated):
    given = case_of(DELTA, Step("", [128], heads=1)).arguments
    chunked, by_token = (profiled(emulated, op_of(DELTA).function, **given, batch_invariant=on) for on in (False, True))
    assert any(opcode.startswith("wgmma.mma_async") for opcode in chunked.opcodes)
    assert chunked.launches == 3 and chunked.warp_instructions < 0.2 * by_token.warp_instructions
