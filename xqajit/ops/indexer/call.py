"""append_index, index_scores and top_slots."""

import math
from dataclasses import replace
from typing import Unpack

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks, runs
from xqajit.ops.append.plan import Slots
from xqajit.ops.attention.launch import LONGEST_SEQUENCE, page_table_for
from xqajit.ops.attention.queries import Queries, group_queries
from xqajit.ops.indexer.index_cache import index_cache
from xqajit.ops.indexer.plan import HELD_SCORES, Batch, Choosing, NewKeys, Scoring
from xqajit.ops.indexer.spec import MOST_SLOTS, AppendIndexSpec, IndexScoresSpec, TopSlotsSpec
from xqajit.ops.indexer.tiling import TILE_KEYS
from xqajit.ops.ragged import RaggedBatch
from xqajit.runtime.counts import maximum, minimum
from xqajit.runtime.view import View, array


@op_function
def append_index(call: Call, k: Array, k_cache: Array, slots: Array, **_: Unpack[Launching]) -> None:
    """Stores the indexer's keys, 16-bit `k [T, D]`, at int32 or int64 `slots [T]`, each `page · page_size + offset`.

    A slot outside the cache, such as -1, is skipped. `k_cache` is `[pages, page_size, D]` in k's type, or packed, as
    uint8 `[pages, page_size, D + 4]`. A packed page holds all its keys in e4m3, and then a float32 scale for each:
    `max(largest magnitude, 1e-4) / 448`.
    """
    k = array("k", k, dtypes.HALVES, ("tokens", "head_size"))
    tokens, size = k.shape
    cache = index_cache(k_cache, size, k.dtype, written=True)
    spec, places = AppendIndexSpec(size, k.dtype, cache.dtype), Slots.of(slots, tokens, cache.view)
    keys = NewKeys(
        k=k,
        k_stride=k.strides[0],
        tokens=runs.countable(k, tokens),
        wide=runs.are_wide(k),
        cache=cache.view,
        cache_strides=cache.byte_strides,
    )
    plan = call.plan(spec)
    grid = runs.ceil_div(tokens * plan.context["lanes"], plan.threads)
    call.launch(spec, grid, [keys, places], [cache.view])


@op_function
def index_scores(
    call: Call,
    q: Array,
    weights: Array,
    k_cache: Array,
    seq_lens: Array,
    *,
    page_table: Array,
    q_offsets: Array | None = None,
    max_q_len: int | None = None,
    out: Array | None = None,
    **_: Unpack[Launching],
) -> View:
    """The indexer's score of each position t up to a query's own: `Σ_h weights[h] · max(q[h] · key[t], 0)`.

    Args:
        q: `[B, H, D]`, with the leading axes and positions of `decode_attention`. float16, bfloat16 or e4m3.
        weights: float32, q's shape without D. Fold any scale of q or of the products into them.
        k_cache: As `append_index` writes it. A 16-bit cache has q's type, unless q is e4m3.
        out: float32, q's leading axes and the table's capacity, `page_table.shape[1] · page_size`. Entries after a
            query's own position, and those of padding, are not written.

    A bad length, offset or page makes the sequence's scores NaN. The other arguments are those of `decode_attention`.
    """
    q = array("q", q, (*dtypes.HALVES, "float8_e4m3", "uint8"))
    queries, q_dtype = group_queries(q, q_offsets, max_q_len), checks.stored_type(q)
    heads, size = q.shape[-2:]
    weights = queries.like("weights", weights, ["float32"], heads)
    cache = index_cache(k_cache, size, q_dtype)
    pages, page_size, _width = cache.view.shape
    spec = IndexScoresSpec(heads, size, q_dtype, cache.dtype, page_size)
    batch = _batch(queries, seq_lens, page_table, page_size, pages)
    out = queries.output(call, out, ["float32"], batch.capacity)
    blocks = minimum(call.sm_count, runs.ceil_div(out.size, TILE_KEYS))
    scoring = Scoring(
        q=q,
        q_strides=queries.strides(q),
        q_aligned=q.alignment == runs.RUN_BYTES,
        weights=weights,
        weight_strides=_row_strides(queries, weights),
        cache=cache.view,
        cache_strides=cache.byte_strides,
        out=out,
        out_strides=_row_strides(queries, out),
        met_bad_page=call.scratch(4 * call.sm_count),
        arrivals=call.counters,
    )
    call.launch(spec, blocks, [batch, scoring], [out, scoring.met_bad_page, scoring.arrivals])
    return out


@op_function
def top_slots(
    call: Call,
    scores: Array,
    seq_lens: Array,
    k: int,
    *,
    page_table: Array,
    page_size: int,
    q_offsets: Array | None = None,
    max_q_len: int | None = None,
    out: Array | None = None,
    **_: Unpack[Launching],
) -> View:
    """The slots of each query's k best positions up to its own, in order of position, and then -1.

    The choice is exact, and the lower position wins a tie. A bad length, offset or page, or a NaN among the query's
    scores, makes all its slots -2³¹, which sparse attention turns into NaN. Padding gets -1.

    Args:
        scores: float32, as `index_scores` gives them.
        k: 1 to 4,096. It causes no compile.
        page_table, page_size: Those of the cache that attention will read. A page is bad if it is negative, or if its
            slots are beyond int32.
        out: int32, the scores' leading axes and k.

    The other arguments are those of `index_scores`.
    """
    scores = array("scores", scores, ["float32"])
    k, page_size = checks.integer("k", k, 1, MOST_SLOTS), checks.integer("page_size", page_size, 1, LONGEST_SEQUENCE)
    queries = _group_scores(scores, q_offsets, max_q_len)
    batch = _batch(queries, seq_lens, page_table, page_size, 2**31 // page_size)
    if scores.shape[-1] != batch.capacity:
        raise InputError(
            f"scores has {scores.shape[-1]} positions, but page_table has room for {batch.capacity}: "
            f"{batch.page_table.shape[1]} pages with page_size={page_size}"
        )
    out, spec = queries.output(call, out, ["int32"], k), TopSlotsSpec()
    rows, splits = math.prod(queries.leading), batch.capacity > HELD_SCORES
    resident = call.sm_count * call.plan(spec).context["blocks_per_sm"]
    # Rows go to blocks whole, so up to a second wave of them evens out better with a block for each.
    blocks = minimum(
        rows * (batch.capacity // MOST_SLOTS if splits else 1), maximum(resident, minimum(rows, 2 * resident))
    )
    choosing = Choosing(
        scores=scores,
        score_strides=_row_strides(queries, scores),
        out=out,
        out_strides=_row_strides(queries, out),
        k=k,
        page_size=page_size,
        candidates=call.scratch(8 * blocks * k) if splits else None,
        counters=call.counters if splits else None,
    )
    call.launch(spec, blocks, [batch, choosing], [out, choosing.candidates, choosing.counters])
    return out


def _group_scores(scores: View, q_offsets: object, max_q_len: object) -> Queries:
    if scores.ndim != 2 and (scores.ndim != 3 or q_offsets is not None):
        uniform = "it must be [batch, positions] or [batch, tokens, positions]"
        allowed = uniform if q_offsets is None else "with q_offsets it must be [tokens, positions]"
        raise InputError(f"scores has shape {list(scores.shape)}; {allowed}")
    return group_queries(replace(scores, shape=(*scores.shape, 1)), q_offsets, max_q_len)


def _batch(queries: Queries, seq_lens: object, page_table: object, page_size: int, pages: int) -> Batch:
    table = page_table_for(page_table, queries)
    capacity, rows = table.shape[1] * page_size, math.prod(queries.leading)
    if capacity > LONGEST_SEQUENCE:
        raise InputError(f"page_table has room for {capacity} tokens in a sequence; at most {LONGEST_SEQUENCE} fit")
    if maximum(rows, queries.sequences) > checks.INT_MAX // 2:
        raise InputError(f"{rows} queries of {queries.sequences} sequences are too many for one call; split the batch")
    return Batch(
        seq_lens=array("seq_lens", seq_lens, ["int32"], [queries.sequences]),
        ragged=RaggedBatch.of(queries.offsets, queries.sequences, rows),
        page_table=table,
        table_stride=table.strides[0],
        max_queries=queries.most,
        capacity=capacity,
        pages=min(pages, 2**31),
    )


def _row_strides(queries: Queries, view: View) -> tuple[int, int]:
    return queries.strides(view, heads=False)[:2]
