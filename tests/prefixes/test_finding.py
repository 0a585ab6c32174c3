"""find_prefixes chooses the groups that its reference does, and those are true and worth having."""

from itertools import combinations

import numpy as np
import pytest

import xqajit
from tests.attention.running import check
from tests.marks import quick_only
from xqajit.ops.prefixes.cases import build
from xqajit.ops.prefixes.plan import GROUP_COST
from xqajit.ops.prefixes.reference import packed
from xqajit.ops.prefixes.samples import random_forest


def table_with(count, columns, *groups):
    table = np.arange(count * columns, dtype=np.int32).reshape(count, columns)
    for rows, pages in groups:
        table[rows, :pages] = table[rows[0], :pages]
    return table


def find(table, engine, **options):
    lens = np.full(len(table), 16 * table.shape[1], np.int32)
    return xqajit.find_prefixes(lens, **{"page_table": table, "page_size": 16, "engine": engine} | options)


@pytest.mark.parametrize("seed", quick_only([0, 1], range(8)))
def test_a_random_forest(engine, seed):
    sequences, page_size = [(70, 16), (33, 48), (9, 1), (1100, 64)][seed % 4]
    check(build("forest", sequences, page_size, ragged=seed % 3 > 0, seed=seed), engine, xqajit.find_prefixes)


EVENS, ODDS, ALL = [0, 2, 4, 6], [1, 3, 5, 7], [*range(8)]
TREES = {
    "samples under a system prompt": ([(ALL, 10), (EVENS, 60), (ODDS, 50)], [(EVENS, 60), (ODDS, 50)]),
    "short branches on a long prompt": ([(ALL, 55), (EVENS, 60), (ODDS, 62)], [(ALL, 55)]),
    "a deep branch leaves the rest at the fork": ([(ALL, 20), (ODDS, 60)], [(EVENS, 20), (ODDS, 60)]),
    "one early leaver": ([(ALL, 12), (ALL[1:], 60)], [(ALL[1:], 60)]),
    "deep pairs leave nothing to the fork above": (
        [(ALL[:4], 33), ([0, 1], 62), ([2, 3], 63)],
        [([0, 1], 62), ([2, 3], 63)],
    ),
    "too little to share": ([(ALL, 7), ([0, 1], 12)], []),
    "the page of the queries is never shared": ([(ALL, 64)], [(ALL, 63)]),
}


@pytest.mark.parametrize("tree", TREES)
def test_the_depths_that_a_tree_gets(engine, tree):
    shared, chosen = TREES[tree]
    expected = packed([(rows, 16 * pages) for rows, pages in chosen], [range(1)] * 8)
    np.testing.assert_array_equal(find(table_with(8, 64, *shared), engine), expected)


def test_forks_close_above_a_long_trunk_do_not_hide_it(engine):
    everyone = [*range(64)]
    table = table_with(64, 560, (everyone, 500), (everyone[1:], 503), (everyone[2:], 556))
    expected = packed([([0, 1], 16 * 500), (everyone[2:], 16 * 556)], [range(1)] * 64)
    np.testing.assert_array_equal(find(table, engine), expected)


@pytest.mark.parametrize("seed", range(12))
def test_no_other_choice_of_forks_saves_more(engine, seed):
    table = table_with(8, 64)
    random_forest(np.random.default_rng(seed), table, np.full(8, 63))
    shared = 16 * (table[:, None] == table).cumprod(-1)[..., :63].sum(-1)
    forks = {(tuple(shared[one] >= shared[one, other]), shared[one, other]) for one, other in combinations(ALL, 2)}
    skips = [np.multiply(members, tokens) for members, tokens in forks if tokens >= 128]
    best = max(
        np.max([np.zeros(8), *chosen], 0).sum() - sum(each.max() + GROUP_COST for each in chosen)
        for count in range(len(skips) + 1)
        for chosen in combinations(skips, count)
    )
    offsets, lengths, _ = np.split(find(table, engine), [9, 17])
    assert ((np.diff(offsets) - 1) * lengths - GROUP_COST)[lengths > 0].sum() == best


def test_a_page_in_common_after_different_ones_is_no_prefix(engine):
    table = table_with(8, 64, (ALL, 64))
    table[:, 2] = 1000 + np.arange(8)
    np.testing.assert_array_equal(find(table, engine), packed([], [range(1)] * 8))


@pytest.mark.slow
def test_sequences_beyond_the_limit_join_no_group(engine):
    table = table_with(4100, 12, ([*range(4100)], 10))
    np.testing.assert_array_equal(find(table, engine), packed([([*range(4096)], 160)], [range(1)] * 4100))


def test_an_earlier_result_is_overwritten_whole(engine):
    out = find(table_with(8, 64, (ALL, 60)), engine)
    assert find(table_with(8, 64), engine, out=out) is out
    np.testing.assert_array_equal(out, packed([], [range(1)] * 8))


@pytest.mark.parametrize("count", [0, 1])
def test_a_batch_too_small_to_share(engine, count):
    np.testing.assert_array_equal(find(table_with(count, 64), engine), packed([], [range(1)] * count))


@pytest.mark.parametrize(
    "bad", [{"page_size": 0}, {"max_q_len": -1}, {"out": np.zeros(3, np.int32)}, {"q_offsets": np.zeros(2, np.int32)}]
)
def test_a_bad_argument_is_named(engine, bad):
    with pytest.raises(xqajit.InputError, match=next(iter(bad))):
        find(table_with(2, 4), engine, **bad)
