"""top_slots against a stable sort, and how it divides its work."""

import numpy as np
import pytest

import xqajit
from tests.indexer.running import check, random_batch
from xqajit.ops.indexer.cases import top_case, top_cases
from xqajit.ops.indexer.plan import HELD_SCORES
from xqajit.ops.indexer.reference import BAD_SLOT

SPLIT = HELD_SCORES + 300
PATTERNS = {
    "rising": lambda rng, count: np.arange(count),
    "equal": lambda rng, count: np.full(count, np.finfo(np.float32).min),
    "all hidden": lambda rng, count: np.full(count, -np.inf),
    "fewer than k in sight": lambda rng, count: np.where(rng.random(count) < 0.03, rng.random(count), -np.inf),
    "zeros of both signs": lambda rng, count: rng.choice([0.0, -0.0, -1.0], count),
    "last bits": lambda rng, count: (rng.integers(9, size=count) + 0xBF800000).astype(np.uint32).view(np.float32),
    "extremes": lambda rng, count: rng.choice([np.inf, -np.inf, 1e-45, -1e-45, 0], count, p=[0.01, 0.9, *[0.03] * 3]),
}


def patterned(name, count, k):
    case = top_case(name, [count], 1, k)
    case.arguments["scores"][0, :count] = PATTERNS[name](np.random.default_rng(0), count)
    return case


def test_cases(engine):
    for case in top_cases(xqajit.TopSlotsSpec()):
        check(case, engine, xqajit.top_slots)


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 9))])
def test_any_batch_matches_a_stable_sort(emulated, seed):
    rng = np.random.default_rng(seed)
    k, page_size = int(rng.choice([1, 7, 100, 2048, 4096])), int(rng.choice([1, 16, 48, 1000]))
    batch = random_batch(rng, 3000 if seed < 3 else 30_000, 2)
    case = top_case("drawn", *batch, k, page_size=page_size, levels=[None, 300][seed % 2], seed=seed)
    check(
        case, emulated(["sm_90a", "sm_80", "sm_120"][seed % 3 * (seed > 2)], int(rng.integers(1, 6))), xqajit.top_slots
    )


@pytest.mark.parametrize("name", PATTERNS)
def test_ties_and_special_values(engine, name):
    check(patterned(name, 600, 55), engine, xqajit.top_slots)


@pytest.mark.slow
@pytest.mark.parametrize("name", PATTERNS)
def test_ties_and_special_values_across_cuts_and_splits(emulated, name):
    check(patterned(name, 3 * SPLIT, 2048), emulated(sm_count=1), xqajit.top_slots)


def test_hidden_positions_are_not_chosen_by_any_split_of_a_long_row(emulated):
    case = top_case("hidden", [3 * SPLIT], 1, 4, page_size=64)
    scores, table = case.arguments["scores"], case.arguments["page_table"]
    scores[:], scores[0, [20, 2 * SPLIT]] = -np.inf, -1e30
    chosen = [table[0, position // 64] * 64 + position % 64 for position in (20, 2 * SPLIT)]
    assert check(case, emulated(sm_count=4), xqajit.top_slots).tolist() == [[*chosen, -1, -1]]


def test_more_nans_than_a_block_holds(engine):
    case = top_case("all NaN", [SPLIT], 1, 5)
    case.arguments["scores"][:] = np.nan
    assert (check(case, engine, xqajit.top_slots) == BAD_SLOT).all()


@pytest.mark.parametrize("count", [99, 100, 101])
def test_about_as_many_positions_as_slots(engine, count):
    check(top_case("few", [count], 1, 100), engine, xqajit.top_slots)


@pytest.mark.parametrize(("count", "at"), [(3, 1), (300, 299), (SPLIT, 0), (SPLIT, SPLIT - 1)])
def test_a_nan_of_either_sign_invalidates_its_row_alone(engine, count, at):
    case = top_case("a NaN", [count, 9], 1, 5)
    case.arguments["scores"][0, at] = -np.nan if at else np.nan
    slots = check(case, engine, xqajit.top_slots)
    assert (slots[0] == BAD_SLOT).all() and (slots[1] >= 0).all()


def test_a_long_row_is_shared_out_and_read_once(emulated):
    engine, lens = emulated(sm_count=4), [30, 60_000, 200]
    with engine.emulator.profile() as profile:
        check(top_case("long", lens, 1, 64, page_size=64), engine, xqajit.top_slots)
    assert profile.global_bytes_read < 1.15 * 4 * sum(lens) and max(profile.block_bytes_read) < 0.25 * 4 * sum(lens)


@pytest.mark.slow
def test_a_million_positions_take_linear_time(emulated):
    engine, costs = emulated(sm_count=2), []
    for count in 2**17, 2**20:
        with engine.emulator.profile() as profile:
            check(top_case("long", [count], 1, 4096, page_size=64), engine, xqajit.top_slots)
        costs.append(profile.warp_instructions / count)
    assert costs[1] < costs[0]


def test_a_bound_call_follows_new_lengths_and_leaves_its_counters_ready(engine):
    case = top_case("bound", [SPLIT, 20], 1, 8)
    launch = engine.kernel(xqajit.TopSlotsSpec()).bind(**case.arguments)
    for lens in [SPLIT, 0], [SPLIT - 1, 20]:
        case.arguments["seq_lens"][:], case.arguments["out"][...] = lens, 0  # a merge that is skipped writes nothing
        assert case.error(launch(), case.arguments) == 0
