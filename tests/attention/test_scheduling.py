"""How blocks divide the work and merge it."""

from dataclasses import replace

import numpy as np
import pytest

import xqajit
from tests.attention.listing import Lister
from tests.attention.running import check, decode, profiled, sample, small
from tests.marks import slow
from xqajit.jit.arch import Arch
from xqajit.ops.attention import launch
from xqajit.ops.attention.grid import choose_grid
from xqajit.ops.attention.plan import plan, tiling_of
from xqajit.ops.attention.queries import Queries

ONE_HEAD = {"num_q_heads": 4, "num_kv_heads": 1}
FAMILIES = ["mma", "wgmma"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_of_more_sequences_than_threads(emulated, family):
    lens = np.zeros(400, int)
    lens[[0, 1, 33, 34, 170, 171, 172, 290, 398]] = [3, 500, 1, 129, 700, 2, 64, 300, 17]
    check(sample(small(**ONE_HEAD, family=family), lens.tolist()), emulated(sm_count=2))


def test_many_splits_merge_in_two_levels_in_one_launch(emulated):
    spec = small(**ONE_HEAD, tile_tokens=32)
    case, engine = sample(spec, [2200, 3], sinks=np.float32([0, 8, 9, -np.inf])), emulated(sm_count=37)
    profile = profiled(case, engine, lambda engine, **arguments: engine.kernel(spec)(**arguments))
    assert profile.launches == 1
    assert profile.opcodes["atom.acq_rel.gpu.global.inc.u32"] == 35 + 3  # the splits, then their groups of 17


def test_one_long_sequence_among_short_ones_is_shared_out(emulated):
    profile = profiled(sample(small(**ONE_HEAD), [64] * 5 + [8192] + [64] * 5), emulated(sm_count=4))
    assert max(profile.block_bytes_read) <= 1.4 * profile.global_bytes_read / 8


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("lens", "counts", "sm_count"),
    [([200, 0, 130], 100, 2), ([90, 300, 0, 7], [1, 150, 0, 7], 6)],
    ids=["uniform", "ragged"],
)
def test_prefill(emulated, family, lens, counts, sm_count):
    check(sample(small(family=family), lens, counts), emulated(sm_count=sm_count))


@pytest.mark.parametrize(("family", "group"), [slow("mma", 48), ("wgmma", 96)])
def test_a_sibling_without_rows_stays_idle(emulated, family, group):
    spec = small(head_size=264, num_q_heads=group, num_kv_heads=1, rope_style="neox", family=family)
    check(sample(spec, [400], [3], max_q_len=4), emulated(sm_count=4))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("lens", "counts"), [([150, 0, 200], [150, 0, 100]), slow([33] + [0] * 40 + [65], None)])
def test_round_robin_items(emulated, monkeypatch, family, lens, counts):
    """Forced, with odd and even numbers of row tiles, and more turns than one list holds."""
    grid = launch.choose_grid
    monkeypatch.setattr(launch, "choose_grid", lambda *given: replace(grid(*given), force_round_robin=True))
    heads = {"num_q_heads": 8, "num_kv_heads": 2} if counts else {"num_q_heads": 48, "num_kv_heads": 1}
    check(sample(small(**heads, family=family), lens, counts or lens), emulated(sm_count=3 if counts else 1))


def test_siblings_read_the_same_tiles_in_step():
    (blocks,) = Lister(12).list([640, 640], [3, 3], mla=True)
    blocks = [[segment[:4] for segment in block] for block in blocks]
    assert blocks[:6] == [blocks[0]] * 6 and blocks[6:] == [blocks[6]] * 6 and blocks[0] != blocks[6]


@pytest.mark.parametrize(("requests", "splits"), [(2, 4), (4, 2), (7, 1)])
def test_a_few_equal_wide_requests_are_split_evenly(requests, splits):
    """Padding takes no block, and no block has splits of two items."""
    (blocks,) = Lister(16).list([0, *[2048] * requests], [0, *[1] * requests], mla=True)
    busy = [block for block in blocks if block]
    assert len(busy) == 2 * requests * splits and all(len(block) == 1 for block in busy)
    assert {(block[0].end - block[0].begin, block[0].splits) for block in busy} == {(32 // splits, splits)}


def grid_of(spec, batch, count, capacity):
    queries, tiling = Queries((batch, count), batch, count), tiling_of(plan(replace(spec, max_q_len=count), Arch(90)))
    return choose_grid(tiling, queries, range(1, count + 1), capacity, 132)


def test_items_go_round_robin_where_their_costs_might_overflow():
    spec = xqajit.DecodeSpec(128, 32, 8)
    assert grid_of(spec, 8, 2**20, 2**21).force_round_robin and not grid_of(spec, 8, 2**13, 2**21).force_round_robin


def test_many_kv_heads_fill_their_waves():
    assert grid_of(xqajit.DecodeSpec(128, 96, 96), 1, 300, 8192).blocks == (396, 1)


@pytest.mark.parametrize("batch_invariant", [False, True])
def test_scratch_is_bounded_by_the_grid(batch_invariant):
    spec = xqajit.DecodeSpec(128, 32, 8, batch_invariant=batch_invariant)
    sizes = {grid_of(spec, batch, 1, capacity).scratch_bytes for batch in (8, 4096) for capacity in (2**14, 2**20)}
    assert len(sizes) == 1
    assert 0 < sizes.pop() < (2**25 if batch_invariant else 2**22)


def test_a_tokens_bits_ignore_its_chunk(emulated):
    case, engine = sample(small(**ONE_HEAD, batch_invariant=True), [700], 70), emulated(sm_count=4)
    whole, _ = decode(case, engine, batch_invariant="tokens", out=None)
    last, _ = decode(case, engine, batch_invariant="tokens", out=None, q=case.arguments["q"][:, -1:])
    assert whole[:, -1].tobytes() == last.tobytes()
    with pytest.raises(xqajit.InputError, match="skip_softmax"):
        decode(case, engine, batch_invariant="tokens", skip_softmax=1.0)


@pytest.mark.parametrize("family", FAMILIES)
def test_batch_invariant_bits_ignore_neighbours_table_and_sm_count(emulated, family):
    spec = small(**ONE_HEAD, batch_invariant=True, family=family)
    case = sample(spec, [60, 1700, 600], [40, 1, 1])
    together = check(case, emulated(sm_count=4))
    arguments = case.arguments
    alone = {"q": arguments["q"][40:41], "seq_lens": arguments["seq_lens"][1:2], "q_offsets": None, "max_q_len": None}
    out, lse = decode(case, emulated(sm_count=1), **alone, page_table=arguments["page_table"][1:2, :107], out=None)
    assert (out.tobytes(), lse.tobytes()) == (together[0][40].tobytes(), together[1][40].tobytes())
