"""find_prefixes chooses the groups that its reference does, and those are true and worth having."""

import numpy as np
import pytest

import xqajit
from tests.attention.running import check
from tests.marks import quick_only
from xqajit.ops.prefixes.cases import build
from xqajit.ops.prefixes.reference import packed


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
    "too little to share": ([(ALL, 7), ([0, 1], 12)], []),
    "the page of the queries is never shared": ([(ALL, 64)], [(ALL, 63)]),
}


@pytest.mark.parametrize("tree", TREES)
def test_the_depths_that_a_tree_gets(engine, tree):
    shared, chosen = TREES[tree]
    expected = packed([(rows, 16 * pages) for rows, pages in chosen], [range(1)] * 8)
    np.testing.assert_array_equal(find(table_with(8, 64, *shared), engine), expected)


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
