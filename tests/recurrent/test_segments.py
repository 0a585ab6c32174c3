"""Long sequences that the scan cuts into segments. Here a segment may be a single chunk, which keeps them short."""

import numpy as np
import pytest

import xqajit
from tests.conftest import KERNELS
from tests.marks import quick_only, slow
from tests.recurrent.running import DELTA, KDA, MAMBA, WKV, case_of, check_prefill, check_step, one_prefill
from xqajit import GatedDeltaRuleSpec, Mamba2Spec
from xqajit.ops.recurrent import batch, tiling
from xqajit.ops.recurrent.cases import Step


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(tiling, "LOG2_SHORTEST_SEGMENT", 0)


def handovers(profile):
    return sum(count for opcode, count in profile.opcodes.items() if opcode.startswith("red.release"))


def lasting_prefill(spec, tokens, decay=1.0):
    """Every token still counts at the end, so no segment can do without the earlier ones."""
    given = one_prefill(spec, tokens)
    if spec.op == "mamba2":
        given["a"][:] = np.log(decay)
    elif spec.op == "rwkv":
        given["w"][:] = decay
    else:
        given["g"][:] = np.log(decay)
    return given


def check_in_segments(engine, spec, given):
    with engine.emulator.profile() as profile:
        check_prefill(engine, spec, given)
    assert handovers(profile)


@pytest.mark.parametrize(
    ("spec", "decay"), [(DELTA, 1), (MAMBA, 0.998), slow(KDA, 1), slow(WKV, 1), slow(MAMBA, 1)], ids=str
)
def test_a_past_that_lasts_reaches_every_segment(emulated, spec, decay):
    check_in_segments(emulated(sm_count=16), spec, lasting_prefill(spec, 200, decay))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "arch"),
    [
        (GatedDeltaRuleSpec(128, dtype="float16", by_channel=True), "sm_90a"),
        (GatedDeltaRuleSpec(96, 192, "float16"), "sm_90a"),
        (GatedDeltaRuleSpec(48, 32, chunk_tokens=16, stages=4), "sm_100"),
        (Mamba2Spec(80, 256), "sm_89"),
    ],
    ids=str,
)
def test_other_shapes_and_architectures(emulated, spec, arch):
    check_in_segments(emulated(arch, sm_count=32), spec, lasting_prefill(spec, 260, 0.998))


@pytest.mark.slow
@pytest.mark.parametrize(("spec", "beta"), [(DELTA, 1e-5), (KDA, 0.5)], ids=str)
def test_many_links_do_not_drift(emulated, spec, beta):
    """A weak update leaves a transition near the identity. Strong ones on few keys make it a projection."""
    given = lasting_prefill(spec, 13 * 64, 0.99997) | {"normalize": True}
    given["beta"][:], given["k"][:] = beta, given["k"][np.arange(13 * 64) % 5]
    check_in_segments(emulated(sm_count=64), spec, given)


@pytest.mark.slow
@pytest.mark.parametrize("g", [-np.inf, -0.25, 0.5])
def test_a_huge_state_that_an_inner_segment_forgets_or_enlarges(emulated, g):
    given = lasting_prefill(KDA, 260)
    given["state"], given["g"][70:80] = given["state"] * 1e6, g
    given["q"][: 80 if g < -1 else None] *= 1e-3 if g < 0 else 1e-4
    check_in_segments(emulated(sm_count=16), KDA, given | {"scale": 1e-2})


@pytest.mark.parametrize("seed", quick_only([0], range(6)))
def test_a_random_step_with_long_sequences(emulated, monkeypatch, seed):
    """Decodes, a short prefill and a bad slot lie between the long ones, which the survey's launch must not prevent."""
    monkeypatch.setattr(batch, "MOST_UNSURVEYED", 256 * (seed % 2))
    rng, spec = np.random.default_rng(seed), [KDA, MAMBA, KDA, WKV][seed % 4]
    counts = rng.permutation(
        [*rng.integers(193, 330, 2 if seed else 1), 1, 0, rng.integers(16, 100), *[0] * 40 * (seed > 3)]
    )
    slots = rng.permutation(len(counts))
    slots[counts.argmax()] -= 99 * (seed == 5)
    lengths = counts + rng.integers(2, size=len(counts))
    step = Step(
        "",
        counts.tolist(),
        {"state_slots": slots.tolist(), "seq_lens": lengths.tolist()},
        heads=1 + seed % 2,
        seed=seed,
    )
    engine = emulated(sm_count=int(rng.integers(48, 80)))
    with engine.emulator.profile() as profile:
        check_step(engine, spec, step)
    assert handovers(profile) and profile.launches <= 4


@pytest.mark.slow
def test_more_whole_sequences_than_blocks_beside_a_long_one(emulated):
    engine = emulated(sm_count=8)
    with engine.emulator.profile() as profile:
        check_step(engine, MAMBA, Step("", [*[16] * 25, 25 * 64], {"max_q_len": 1600}, heads=1))
    assert handovers(profile)


@pytest.mark.slow
def test_a_repeated_call_has_the_same_bits_whichever_block_starts_first():
    given, results = case_of(KDA, Step("", [260], heads=2)).arguments, set()
    start = given["state"].copy()
    for seed in 0, 1:
        engine = xqajit.Engine(cache_dir=KERNELS, emulator=xqajit.Emulator("sm_90a", sm_count=32, seed=seed))
        launch = engine.kernel(KDA).bind(**given)
        for _ in range(2):  # the second finds the counters as the first has left them
            given["state"][:] = start
            results.add(launch().tobytes() + given["state"].tobytes())
    assert len(results) == 1
