"""index_scores against float64, and how it divides its work."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import xqajit
from benchmarks import nvdisasm
from benchmarks.report import blackwell
from tests.emulator.modes import only_tritons_modes
from tests.indexer.running import FP8, SMALL, check, random_batch, scoring
from tests.marks import quick_only, slow
from xqajit.jit.arch import Arch
from xqajit.ops.cases import relative_error
from xqajit.ops.indexer.cases import scores_cases
from xqajit.ops.indexer.reference import scores_reference
from xqajit.ops.indexer.tiling import choose_tiling

WIDENED = replace(FP8, dtype="bf16")
TYPES = [("fp8", "fp8"), ("bf16", "fp8"), ("fp16", "fp8"), ("bf16", None), ("fp16", None), ("fp8", "bf16")]


def test_cases(engine):
    for case in scores_cases(FP8):
        check(case, engine, xqajit.index_scores)


def check_a_draw(emulated, seed, arch):
    rng = np.random.default_rng(seed)
    heads, size = rng.choice([1, 4, 24, 32, 48, 64, 80]), rng.choice([16, 32, 48, 64, 128, 128, 208, 256])
    spec = xqajit.IndexScoresSpec(heads, size, *TYPES[seed % 6], rng.choice([1, 2, 4, 8, 16, 48, 64, 256]))
    engine = emulated(arch, int(rng.integers(1, 6)))
    assert not engine.compile(spec, arch).stack_bytes
    check(scoring(*random_batch(rng, 700, 20), spec, seed), engine, xqajit.index_scores)


@pytest.mark.parametrize("seed", quick_only(range(4), range(20)))
def test_any_shape_type_and_batch_matches_float64(emulated, seed):
    check_a_draw(emulated, seed, ["sm_90a", "sm_80", "sm_90a", "sm_120", "sm_89"][seed % 5])


@pytest.mark.parametrize("seed", quick_only([1], range(9)))
def test_any_draw_matches_float64_on_tcgen05_with_only_modes_that_triton_uses_too(emulated, seed):
    with only_tritons_modes():
        check_a_draw(emulated, seed, "sm_103" if seed % 4 == 3 else "sm_100")


def test_blackwell_multiplies_in_fp8_and_no_pipe_holds_it_far_below_that_peak(emulated):
    engine = emulated("sm_100", 2)
    with only_tritons_modes(), engine.emulator.profile() as profile:
        check(scoring([1100, 0, 140], [2, 0, 19], FP8), engine, xqajit.index_scores)
    assert any("kind::f8f6f4" in name for name in profile.opcodes) and not profile.bank_conflicts
    listing = nvdisasm.disassemble(engine.compile(FP8, "sm_100").cubin)
    loop = blackwell.indexer_loop(FP8, Arch(100), listing)
    assert loop["FMA"] >= FP8.num_q_heads and loop["Bound, % of peak"] >= 65


def test_every_shape_has_a_buffer_in_tensor_memory():
    for heads, size, types in itertools.product(range(16, 129, 16), range(16, 257, 16), TYPES):
        assert choose_tiling(xqajit.IndexScoresSpec(heads, size, *types), Arch(100)).buffers in (1, 2)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_a_bfloat16_query_keeps_its_range_beside_packed_keys(emulated, arch):
    case = scoring([70], 3, WIDENED)
    powers = (2.0 ** np.linspace(-90, 90, 64).round()).astype(np.float32)
    case.arguments["q"] *= powers[:, None].astype(case.arguments["q"].dtype)
    case.arguments["weights"] /= powers
    check(case, emulated(arch), xqajit.index_scores)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80", slow("sm_100")])
def test_a_nan_in_a_key_or_a_query_reaches_its_scores_alone(emulated, arch):
    arguments = scoring([40, 40], 1, WIDENED).arguments
    arguments["k_cache"][arguments["page_table"][0, 0]].reshape(-1)[7 * 128 + 5] = 0x7F
    arguments["q"][1, 9, 100] = np.nan
    scores = xqajit.index_scores(**arguments, engine=emulated(arch))[:, :40]
    assert np.flatnonzero(np.isnan(scores[0])).tolist() == [7] and np.isnan(scores[1]).all()


@pytest.mark.parametrize(("heads", "arch"), [(2, None), slow(37, None), slow(67, "sm_100")])
def test_an_infinite_key_does_not_meet_the_zeros_that_pad_the_heads(engine, emulated, heads, arch):
    engine = emulated(arch) if arch else engine
    arguments = scoring([3], 1, replace(SMALL, num_q_heads=heads)).arguments
    arguments["q"][...], arguments["weights"][...] = 1, 1
    arguments["k_cache"][arguments["page_table"][0, 0], :3] = np.float16([[np.inf], [-np.inf], [1]])
    assert xqajit.index_scores(**arguments, engine=engine)[0, :3].tolist() == [np.inf, 0, 16 * heads]


def test_a_negative_scale_is_bad_data(engine):
    arguments = scoring([40], 1, FP8).arguments
    arguments["k_cache"][arguments["page_table"][0, 0]].reshape(-1)[64 * 128 :].view(np.float32)[[7, 8]] = -1, -0.0
    scores = xqajit.index_scores(**arguments, engine=engine)[0, :40]
    assert np.flatnonzero(np.isnan(scores)).tolist() == [7] and scores[8] == 0


def test_strides_are_honoured(engine):
    arguments = scoring([50, 9, 33], 2).arguments
    want = scores_reference(**arguments)
    for name in ("q", "weights", "k_cache", "page_table", "out"):  # reversed, padded, and all but the cache unaligned
        given, margin = arguments[name], 8 if name == "k_cache" else 1
        memory = np.zeros((*given.shape[:-1], given.shape[-1] + margin), given.dtype)
        arguments[name] = memory[::-1, ..., margin:]
        arguments[name][...] = given
    assert relative_error(xqajit.index_scores(**arguments, engine=engine), want) < 1e-4


def test_uint8_queries_are_e4m3(engine):
    case = scoring([5], 1, FP8)
    case.arguments["q"] = case.arguments["q"].view(np.uint8)
    check(case, engine, xqajit.index_scores)


def test_more_requests_than_threads(emulated):
    lens = [0] * 900
    lens[0], lens[383], lens[384], lens[899] = 3, 600, 20, 150
    check(scoring(lens, [int(length > 0) for length in lens]), emulated(sm_count=3), xqajit.index_scores)


def test_a_score_has_the_same_bits_in_any_batch_and_on_any_number_of_sms(emulated):
    arguments = scoring([300, 500], 3, FP8).arguments
    together = xqajit.index_scores(**arguments, engine=emulated(sm_count=5)).copy()
    last = {name: arguments[name][1:, -1] for name in ("q", "weights")}
    last |= {name: arguments[name][1:] for name in ("seq_lens", "page_table")}
    alone = xqajit.index_scores(**last, k_cache=arguments["k_cache"], engine=emulated(sm_count=1))
    assert alone[0, :500].tobytes() == together[1, -1, :500].tobytes()


def test_a_long_sequence_is_shared_out_and_drafts_read_its_keys_once(emulated):
    engine, lens = emulated(sm_count=4), [40, 8000, 0, 100]
    with engine.emulator.profile() as profile:
        check(scoring(lens, 2, FP8), engine, xqajit.index_scores)
    keys = sum(lens) * 132
    assert profile.global_bytes_read < 1.15 * keys and max(profile.block_bytes_read) < 0.33 * keys
    assert any(name.startswith("wgmma.mma_async") and "e4m3" in name for name in profile.opcodes)
    assert not profile.bank_conflicts


@pytest.mark.slow
def test_a_prefill_is_shared_out_by_what_its_queries_see(emulated):
    engine = emulated(sm_count=3)
    with engine.emulator.profile() as profile:
        check(scoring([900], [900]), engine, xqajit.index_scores)
    assert max(profile.block_bytes_read) < 0.45 * profile.global_bytes_read  # equal query counts would give over half


def test_the_capacity_costs_nothing(emulated):
    engine, arguments, counts = emulated(), scoring([300, 20], 1).arguments | {"out": None}, []
    for spare in 0, 60_000:
        table = np.pad(arguments["page_table"], [(0, 0), (0, spare)], constant_values=-1)
        with engine.emulator.profile() as profile:
            xqajit.index_scores(**arguments | {"page_table": table}, engine=engine)
        counts.append((profile.warp_instructions, profile.global_bytes_read, profile.global_bytes_written))
    assert counts[0] == counts[1]


def test_one_kernel_serves_every_batch(emulated):
    kernel = emulated().kernel(SMALL)
    for case in scoring([3], 1), scoring([40, 30], [25, 1]):
        assert case.error(kernel(**case.arguments), case.arguments) <= case.tolerance


def test_a_block_reads_only_its_own_part_of_a_long_table(emulated):
    def words_read(sm_count):
        engine = emulated(sm_count=sm_count)
        with engine.emulator.profile() as profile:
            check(scoring([16_000], 1), engine, xqajit.index_scores)
        return profile.global_bytes_read // 4

    each_block = (words_read(8) - words_read(1)) / 7
    assert each_block < 500  # the table has 1,000 entries
