"""find_prefixes."""

from typing import Unpack

from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks
from xqajit.ops.pages import LARGEST_PAGE
from xqajit.ops.prefixes.layout import MOST_MEMBER_QUERIES, Sharers, prefix_entries
from xqajit.ops.prefixes.plan import Search
from xqajit.ops.prefixes.spec import FindPrefixesSpec
from xqajit.runtime.counts import minimum
from xqajit.runtime.view import View, array


@op_function
def find_prefixes(
    call: Call,
    seq_lens: Array,
    *,
    page_table: Array,
    page_size: int,
    q_offsets: Array | None = None,
    max_q_len: int | None = None,
    out: Array | None = None,
    **_: Unpack[Launching],
) -> View:
    """Finds the sequences that share their first pages, so that attention reads those once. Call it once a step.

    Args:
        seq_lens, page_table, q_offsets: As in `decode_attention`.
        page_size: The tokens in a page of the cache.
        max_q_len: With `q_offsets`, a bound on a sequence's queries. Without, the number that each has; 1 by default.
        out: An earlier result for the same batch size, to be overwritten.

    Returns the `prefixes` of `decode_attention` and `mla_decode`: an int32 array, whose content is private.
    """
    lengths = array("seq_lens", seq_lens, ["int32"], ["batch"])
    sequences = lengths.shape[0]
    table = array("page_table", page_table, ["int32"], [sequences, "pages"])
    page_size = checks.integer("page_size", page_size, 1, LARGEST_PAGE)
    offsets = None if q_offsets is None else array("q_offsets", q_offsets, ["int32"], [sequences + 1])
    most = (MOST_MEMBER_QUERIES if offsets else 1) if max_q_len is None else checks.integer("max_q_len", max_q_len, 0)
    shape = [prefix_entries(sequences)]
    found = call.empty("out", shape, "int32") if out is None else array("out", out, ["int32"], shape, written=True)
    sharers = Sharers(prefixes=found, sequences=sequences, seq_lens=lengths, q_offsets=offsets, most_queries=most)
    search = Search(
        page_table=table,
        table_stride=table.strides[0],
        page_size=page_size,
        capacity=minimum(table.shape[1] * page_size, checks.INT_MAX),
        entries=found.size,
    )
    call.launch(FindPrefixesSpec(), 1, [sharers, search], [found])
    return found
