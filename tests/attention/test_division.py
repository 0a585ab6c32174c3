"""How a batch of decodes is divided among the blocks: round robin, by split-KV, or by stream-K."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

import xqajit
from tests.attention.listing import Lister
from tests.attention.running import check, sample, small
from tests.emulator.harness import run
from tests.marks import slow
from xqajit.jit.render import TEMPLATES

TILE = 128
ONE_HEAD = small(num_q_heads=4, num_kv_heads=1)


def listed(lengths, sm_count, kv_heads=1):
    (blocks,) = Lister(sm_count).list(lengths, [1] * len(lengths), kv_heads=kv_heads)
    return blocks


def tiles_of(block):
    return sum(segment.end - segment.begin for segment in block)


def random_batch(seed):
    rng = np.random.default_rng(seed)
    requests, median = int(np.exp(rng.uniform(0, 6))), np.exp(rng.uniform(3, 9))
    lengths = rng.lognormal(np.log(median), rng.choice([0, 0, 0.1, 0.5, 1.5]), requests).astype(int)
    lengths[rng.random(requests) < rng.choice([0, 0, 0.3])] = 0
    return [*lengths.tolist(), *[0] * rng.choice([0, 0, 5])], int(rng.choice([1, 2, 3, 5, 8, 16]))


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 25)) for seed in range(200)])
def test_every_tile_is_taken_once_and_every_split_has_a_partial_result_of_its_own(seed):
    lengths, sm_count = random_batch(seed)
    blocks, by_request = listed(lengths, sm_count, kv_heads=1 + seed % 2), defaultdict(list)
    for segment in sorted(segment for block in blocks for segment in block if segment.head == seed % 2):
        by_request[segment.request].append(segment)
    assert list(by_request) == [request for request, length in enumerate(lengths) if length]
    for request, splits in by_request.items():
        assert (splits[0].begin, splits[-1].end) == (0, -(-lengths[request] // TILE))
        assert all(one.end == other.begin for one, other in pairwise(splits))
        assert [(each.split, each.splits) for each in splits] == [(index, len(splits)) for index in range(len(splits))]
    partial_indices = [segment.partial_index for block in blocks for segment in block if segment.splits > 1]
    assert len(set(partial_indices)) == len(partial_indices) and all(
        place < 2 * len(blocks) for place in partial_indices
    )


@pytest.mark.parametrize("ulps", [-1, 0, 1])
def test_the_fast_division_is_exact_up_to_its_bound(ulps):
    """A GPU's reciprocal may be off by one ulp. One part too many would give a block a request beyond the batch."""
    lines = (TEMPLATES / "attention" / "item.cuh").read_text().splitlines()
    preamble = [
        f"INLINE float reciprocal_fast(float x) {{ return __int_as_float(__float_as_int(__frcp_rn(x)) + {ulps}); }}",
        *(line for line in lines if line.startswith(("constexpr u32 EXACT_PARTS", "INLINE u32 parts_of"))),
    ]
    body = """
    const u32 each = t + 1, multiple = ((EXACT_PARTS - 2) / each - b) * each;
    for (int i = 0; i < 2; ++i) {
      const int at = (i * gridDim.x + b) * blockDim.x + t;
      totals[at] = multiple + i, parts[at] = parts_of(multiple + i, each);
    }
    """
    totals, parts = np.zeros((2, 2, 8, 1024), np.int32)
    run(body, threads=1024, blocks=8, preamble="\n".join(preamble), totals=totals, parts=parts)
    assert totals.min() > 100_000 and np.array_equal(parts, -(-totals // np.arange(1, 1025)))


@pytest.mark.parametrize("lengths", [[300] * 3, [2000] * 8, [1000] * 16 + [0] * 16, [1000] * 72])
def test_alike_requests_that_keep_the_gpu_busy_stay_whole(lengths):
    blocks = [block for block in listed(lengths, 8) if block]
    assert {segment.splits for block in blocks for segment in block} == {1} and len(set(map(len, blocks))) == 1


def test_blocks_beyond_the_last_whole_round_spare_a_second_turn():
    """Two KV heads on five SMs have five blocks each, of which four make whole rounds."""
    blocks = listed([300] * 5, 5, kv_heads=2)
    assert [[(segment.request, segment.splits) for segment in block] for block in blocks] == [
        [(number // 2, 1)] for number in range(10)
    ]


def test_few_long_requests_give_each_sm_one_split():
    blocks = listed([20000, 9000], 8)
    assert [len(block) for block in blocks] in ([1] * count + [0] * (16 - count) for count in (7, 8))


def test_a_last_round_of_few_requests_is_split_and_goes_first():
    blocks = listed([4096] * 25, 8)
    assert [[(segment.request, segment.splits) for segment in block] for block in blocks] == [
        *([(24, 8), (number, 1)] for number in range(8)),
        *([(number, 1)] for number in range(8, 24)),
    ]


@pytest.mark.parametrize(("requests", "blocks"), [(16, 16), (17, 24), (100, 24)])
def test_an_sm_gets_a_third_block_only_to_spare_a_second_turn(requests, blocks):
    assert len(listed([100] * requests, 8)) == blocks


def test_unequal_requests_are_shared_evenly_and_whole_ones_go_last():
    blocks = listed([200] * 20 + [30000] + [200, 3000] * 10, 4)
    assert max(map(tiles_of, blocks)) <= 1.2 * sum(map(tiles_of, blocks)) / len(blocks)
    assert all(block[-1].splits == 1 for block in blocks if len(block) > 2)


@pytest.mark.parametrize("family", ["mma", slow("wgmma")])
@pytest.mark.parametrize(
    ("lengths", "sm_count"),
    [
        pytest.param([300, 290, 310, 0], 3, id="round robin"),
        pytest.param([1300] * 5, 4, id="round robin, with a last round of splits"),
        pytest.param([1300, 1290, 1310] * 2 + [1100], 2, id="a split before a whole request"),
        pytest.param([20] * 70, 1, id="round robin in several lists"),
        pytest.param([2500, 700], 5, id="splits"),
        pytest.param([100, 3000, 100, 600, 50, 900], 2, id="stream-K"),
    ],
)
def test_each_division_gives_the_right_result(emulated, family, lengths, sm_count):
    spec = small(num_q_heads=4, num_kv_heads=1, family=family)
    check(sample(spec, lengths, [1] * len(lengths), sinks=np.float32([0, 5, 9, -np.inf])), emulated(sm_count=sm_count))


@pytest.mark.parametrize("column", [0, 47, 48, 156])
def test_a_bad_page_in_any_split_invalidates_its_request_alone(emulated, column):
    case, engine = sample(ONE_HEAD, [2500, 700]), emulated(sm_count=5)
    right = check(case, engine)[0].copy()
    case.arguments["page_table"][0, column] = -1
    out, _ = xqajit.decode_attention(**case.arguments, engine=engine)
    assert np.isnan(out[0]).all() and np.array_equal(out[1], right[1])
