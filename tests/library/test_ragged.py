"""Every ragged op gets the same padded and bad batches. A row comes out computed (o), as padding (-) or as bad (x)."""

import inspect

import numpy as np
import pytest

import xqajit
from xqajit.jit.op import OPS
from xqajit.ops.indexer.reference import BAD_SLOT, NO_SLOT
from xqajit.ops.rwkv_mix.call import shift

ROWS, REQUESTS, LENGTH = 8, 4, 9


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


def states(result, is_padding=lambda x: x == 0, is_bad=np.isnan):
    rows = result.reshape(ROWS, -1)
    return "".join(
        "-" if is_padding(row).all() else "x" if is_bad(row).all() else "o" if (row > 0).all() else "?" for row in rows
    )


def paged(offsets, lengths, engine):
    table = np.ones((REQUESTS, 1), np.int32)
    return {"seq_lens": lengths, "page_table": table, "q_offsets": offsets, "max_q_len": 3, "engine": engine}


def decode_attention(*batch):
    return states(xqajit.decode_attention(ones(ROWS, 8, 64), *ones(2, 2, 16, 2, 64), **paged(*batch)))


def mla_decode(*batch):
    return states(xqajit.mla_decode(ones(ROWS, 2, 48), ones(2, 16, 48), scale=1, v_size=32, **paged(*batch)))


def index_scores(*batch):
    """The scores of padding are left as they were."""
    out = np.zeros((ROWS, 16), np.float32)
    xqajit.index_scores(ones(ROWS, 2, 16), ones(ROWS, 2, dtype=np.float32), ones(2, 16, 16), out=out, **paged(*batch))
    return states(out[:, :2])


def top_slots(*batch):
    slots = xqajit.top_slots(ones(ROWS, 16, dtype=np.float32), k=2, page_size=16, **paged(*batch))
    return states(slots, lambda x: x == NO_SLOT, lambda x: x == BAD_SLOT)


def floats(*shape):
    return ones(*shape, dtype=np.float32)


def recurrent(function, *arrays, **options):
    def run(offsets, lengths, engine):
        batch = {"offsets": offsets, "seq_lens": lengths, "engine": engine}
        return states(function(*(x.copy() for x in arrays), **options, **batch))

    return run


WIDE, NARROW, GATES = floats(ROWS, 1, 32), floats(ROWS, 1, 16), floats(ROWS, 1)
RECURRENT = {
    "wkv6": recurrent(xqajit.wkv6, *[WIDE] * 4, floats(1, 32), floats(REQUESTS, 1, 32, 32)),
    "gated_linear_attention": recurrent(xqajit.gated_linear_attention, *[WIDE] * 4, floats(REQUESTS, 1, 32, 32)),
    "gated_delta_rule": recurrent(
        xqajit.gated_delta_rule, *[NARROW] * 3, -GATES, GATES / 32, floats(REQUESTS, 1, 16, 16)
    ),
    "mamba2": recurrent(xqajit.mamba2, NARROW, GATES, -floats(1), NARROW, NARROW, floats(REQUESTS, 1, 16, 16)),
    "causal_conv1d": recurrent(xqajit.causal_conv1d, floats(ROWS, 8), floats(8, 2), floats(REQUESTS, 1, 8)),
}


def wkv6_without_lengths(offsets, engine):
    return RECURRENT["wkv6"](offsets, None, engine)


def token_shift(offsets, engine):
    x, state, lerp = (ones(*shape, dtype=np.float32) for shape in [(ROWS, 32), (REQUESTS, 32), (32,)])
    return states(shift(x, state, [lerp], offsets=offsets, engine=engine)[0])


WITH_LENGTHS = {run.__name__: run for run in (decode_attention, mla_decode, index_scores, top_slots)} | RECURRENT
WITHOUT_LENGTHS = {"wkv6 without lengths": wkv6_without_lengths, "shift": token_shift}

BATCHES = {
    "full": ([0, 2, 5, 6, 8], "oooooooo"),
    "rows before and after": ([1, 2, 4, 5, 6], "-ooooo--"),
    "empty requests": ([0, 0, 3, 3, 3], "ooo-----"),
    "no rows at all": ([8, 8, 8, 8, 8], "--------"),
    "a decrease": ([0, 3, 2, 5, 6], "oooxxxxx"),
    "a decrease that later offsets undo": ([1, 3, 0, 3, 5], "-ooxxxxx"),
    "a bad second offset": ([2, 1, 3, 4, 5], "--xxxxxx"),
    "one row too far": ([0, 2, 4, 6, 9], "ooooooxx"),
    "the largest offset": ([0, 2, 2**31 - 1, 6, 8], "ooxxxxxx"),
    "a negative offset": ([0, 2, 4, -(2**31), 8], "ooooxxxx"),
    "a negative start": ([-1, 2, 4, 6, 8], "xxxxxxxx"),
    "a start beyond the array": ([9, 9, 9, 9, 9], "xxxxxxxx"),
}


def run(name, offsets, engine, lengths=(LENGTH,) * REQUESTS):
    if name in WITH_LENGTHS:
        return WITH_LENGTHS[name](np.int32(offsets), np.int32(lengths), engine)
    return WITHOUT_LENGTHS[name](np.int32(offsets), engine)


@pytest.mark.parametrize("name", [*WITH_LENGTHS, *WITHOUT_LENGTHS])
def test_requests_count_up_to_the_first_bad_offset(engine, name):
    got = {batch: run(name, offsets, engine) for batch, (offsets, _) in BATCHES.items()}
    assert got == {batch: want for batch, (_, want) in BATCHES.items()}


@pytest.mark.parametrize("name", [*WITH_LENGTHS, *WITHOUT_LENGTHS])
def test_only_lengths_of_0_make_padding_of_bad_offsets(engine, name):
    """A server pads a graph's batch with zeros in both arrays."""
    want = "oooo----" if name in WITH_LENGTHS else "ooooxxxx"
    assert run(name, [0, 2, 4, 0, 0], engine, [LENGTH, LENGTH, 0, 0]) == want
    assert run(name, [0, 2, 4, 0, 0], engine, [LENGTH, LENGTH, 0, LENGTH]) == "ooooxxxx"


def test_every_ragged_op_is_here():
    takes = {name: inspect.signature(op.function).parameters for name, op in OPS.items()}
    ragged = {name for name, parameters in takes.items() if {"offsets", "q_offsets"} & set(parameters)}
    # find_prefixes has no rows. Whatever it makes of bad offsets, attention applies the rule, as tests/prefixes checks.
    assert ragged == {*WITH_LENGTHS, "shift", "find_prefixes"}
