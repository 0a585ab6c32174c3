"""Bad lengths, offsets and pages spoil their own sequence, through the scores and the slots."""

import numpy as np
import pytest

import xqajit
from tests.indexer.running import batch_of, scoring
from xqajit.ops.cases import relative_error
from xqajit.ops.indexer.cases import top_case
from xqajit.ops.indexer.plan import HELD_SCORES
from xqajit.ops.indexer.reference import BAD_SLOT, NO_SLOT, scores_reference, slots_reference

K, STALE = 6, 7.0


def run(engine, name, at, value):
    """Rows 0-1, 2-4 and 5 are the sequences', and 6-7 are spare. Returns each row's state."""
    arguments = scoring([40, 290, 9], [2, 3, 1]).arguments
    valid, want = {key: np.copy(given) for key, given in batch_of(arguments).items()}, scores_reference(**arguments)
    arguments[name][at], arguments["out"][...] = value, STALE
    scores = xqajit.index_scores(**arguments, engine=engine)
    slots = xqajit.top_slots(scores, k=K, page_size=16, **batch_of(arguments), engine=engine)
    best, states = slots_reference(scores, k=K, page_size=16, **valid), ""
    for row, seen in enumerate(~np.isnan(want)):
        written = scores[row] != STALE
        if (slots[row] == BAD_SLOT).all() and written.any() and np.isnan(scores[row, seen | written]).all():
            states += "x"
        elif (slots[row] == NO_SLOT).all() and (scores[row] == STALE).all():
            states += "-"
        else:
            is_right = relative_error(scores[row, seen], want[row, seen]) < 1e-4 and (slots[row] == best[row]).all()
            states += "o" if is_right else "?"
    return states


@pytest.mark.parametrize(
    ("name", "at", "value", "states"),
    [
        ("seq_lens", 1, 0, "oo---o--"),
        ("seq_lens", 1, -1, "ooxxxo--"),
        ("seq_lens", 1, 2, "ooxxxo--"),  # fewer keys than queries
        ("seq_lens", 1, 2**31 - 1, "ooxxxo--"),
        ("page_table", (1, 0), -1, "ooxxxo--"),
        ("page_table", (1, 18), 10**6, "ooxxxo--"),  # which the first query does not reach
        ("q_offsets", 2, 1, "ooxxxxxx"),
        ("q_offsets", 3, 9, "oooooxxx"),
        ("q_offsets", 0, -1, "xxxxxxxx"),
        ("q_offsets", 0, 2, "--oooo--"),
        ("q_offsets", 2, 6, "ooxxxx--"),  # more queries than max_q_len
    ],
)
def test_each_row_is_right_padding_or_invalid(engine, name, at, value, states):
    assert run(engine, name, at, value) == states


@pytest.mark.parametrize(("count", "page"), [(100, -1), (100, 2**27), (HELD_SCORES + 1, -1)])
def test_top_slots_finds_a_bad_page_that_it_would_not_choose(engine, count, page):
    arguments = top_case("bad page", [count, 9], 1, K).arguments
    arguments["scores"][0, 32:48], arguments["page_table"][0, 2] = -np.inf, page
    slots = xqajit.top_slots(**arguments, engine=engine)
    assert (slots[0] == BAD_SLOT).all() and (slots[1] >= 0).all()


def test_a_cache_without_pages_is_not_read(engine):
    arguments = scoring([20], 1).arguments
    arguments["k_cache"] = arguments["k_cache"][:0]
    assert np.isnan(xqajit.index_scores(**arguments | {"out": None}, engine=engine)[0, :20]).all()


@pytest.mark.parametrize(("batch", "rows", "entries", "slot"), [(0, 0, 2, 0), (0, 3, 2, NO_SLOT), (1, 1, 0, BAD_SLOT)])
def test_empty_batches_and_tables(engine, batch, rows, entries, slot):
    q, cache = np.ones((rows, 2, 16), np.float16), np.ones((1, 16, 16), np.float16)
    options = {"page_table": np.zeros((batch, entries), np.int32), "max_q_len": 1, "engine": engine}
    options |= {"q_offsets": np.arange(batch + 1, dtype=np.int32), "seq_lens": np.ones(batch, np.int32)}
    scores = xqajit.index_scores(q, np.ones((rows, 2), np.float32), cache, **options)
    assert xqajit.top_slots(scores, k=K, page_size=16, **options).tolist() == [[slot] * K] * rows
