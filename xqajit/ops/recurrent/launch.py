"""A server's whole step in at most four launches. The kernels themselves decide which sequences are theirs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.ops import runs
from xqajit.ops.recurrent import tiling
from xqajit.ops.recurrent.batch import Batch
from xqajit.ops.recurrent.blocks import Chunks, States, Tokens
from xqajit.ops.recurrent.spec import RecurrentSpec
from xqajit.ops.recurrent.tiling import MOST_BLOCK_HEADS, SHORTEST_CHUNKED
from xqajit.runtime.counts import minimum
from xqajit.runtime.params import Block
from xqajit.runtime.view import View, alignment_of, array

_NEVER = 2**32 - 1  # more tokens than any sequence has
_SCAN_WAVES = 4  # of blocks in the scan's grid at most, since those that find no long sequence take time too


@dataclass(frozen=True)
class Recurrence:
    batch: Batch
    q: View
    k: View
    v: View
    y: View
    state: View
    scale: float
    gates: Block
    by_channel: Sequence[View | None] = ()  # the gates and parameters that have a value for each key channel
    values_first: bool = False  # the state's axes are [value, key]


def require_shared_heads(shared: View, whole: View) -> None:
    if not shared.shape[-2] or whole.shape[-2] % shared.shape[-2]:
        raise InputError(
            f"{shared.name} has {shared.shape[-2]} heads, which must divide {whole.name}'s {whole.shape[-2]}"
        )


def result(call: Call, out: object, like: View) -> View:
    if out is None:
        return call.empty("y", like.shape, like.dtype)
    return array("out", out, [like.dtype], like.shape, written=True)


def launch_recurrence(call: Call, spec: RecurrentSpec, recurrence: Recurrence) -> View:
    spec, batch, y, state = (
        replace(call.stand_in(spec), part="tokens"),
        recurrence.batch,
        recurrence.y,
        recurrence.state,
    )
    if not y.size:
        return y
    rows = [view for view in (recurrence.q, recurrence.k, recurrence.v, y, *recurrence.by_channel) if view]
    may_chunk = spec.has_chunks and not batch.invariant and runs.are_wide(*rows)
    if may_chunk and batch.offsets:
        call.build_all(spec)
    is_chunked = may_chunk and batch.most_tokens >= SHORTEST_CHUNKED

    tokens = _tokens(recurrence, all(view.alignment >= 4 * view.itemsize for view in rows))
    blocks = [tokens, _states(recurrence), recurrence.gates]
    chunks = Chunks(
        shortest_chunked=SHORTEST_CHUNKED if is_chunked else _NEVER,
        summaries=None,
        totals_offset=0,
        block_heads=1,
        sm_count=call.sm_count,
    )
    sequences = batch.surveyed(call, spec, [*blocks, chunks], state)
    column_blocks = y.shape[-1] // tiling.columns(spec.shape())
    if not (is_chunked and batch.is_plain):
        served = batch.sequences + bool(batch.offsets)  # one more, for the rows of no sequence
        call.launch_exactly(spec, (served * column_blocks, tokens.heads), [*blocks, chunks, sequences], [y, state])
    if is_chunked and batch.sequences:
        chunks = _launch_chunks(call, replace(spec, part="chunks"), batch, tokens, [*blocks, sequences], chunks)
        most_chunked = minimum(batch.sequences, batch.rows // SHORTEST_CHUNKED)
        grid = minimum(most_chunked * tokens.heads * column_blocks, _SCAN_WAVES * call.sm_count)
        call.launch_exactly(replace(spec, part="scan"), grid, [*blocks, chunks, sequences], [y, state])
    return y


def _launch_chunks(
    call: Call, spec: RecurrentSpec, batch: Batch, tokens: Tokens, blocks: Sequence[Block], chunks: Chunks
) -> Chunks:
    """Does all the work that needs no state, and returns where that lies."""
    chunking, shape, heads = call.plan(spec).context["chunking"], spec.shape(), tokens.heads
    summary_bytes = heads * batch.rows * chunking.summary_bytes
    places = 2 * runs.ceil_div(batch.rows, SHORTEST_CHUNKED)  # of templates/recurrent/summaries.cuh
    summaries = call.scratch(summary_bytes + heads * places * 4 * shape.key_size * shape.by_channel)
    sharing = 1 if shape.by_channel else tokens.group
    block_heads = next(count for count in range(MOST_BLOCK_HEADS, 0, -1) if sharing % count == 0)
    chunks = replace(chunks, summaries=summaries, totals_offset=summary_bytes, block_heads=block_heads)
    grid = batch.chunks(chunking.chunk_tokens) * (heads // block_heads)
    call.launch_exactly(spec, grid, [*blocks, chunks], [summaries])
    return chunks


def _tokens(recurrence: Recurrence, wide: bool) -> Tokens:
    batch, q, k, v, y = recurrence.batch, recurrence.q, recurrence.k, recurrence.v, recurrence.y
    heads = y.shape[-2]
    return Tokens(
        q=q,
        k=k,
        v=v,
        y=y,
        q_strides=batch.strides(q)[:3],
        k_strides=batch.strides(k)[:3],
        v_strides=batch.strides(v)[:3],
        y_strides=batch.strides(y)[:3],
        heads=heads,
        group=heads // k.shape[-2],
        scale=recurrence.scale,
        wide=wide,
    )


def _states(recurrence: Recurrence) -> States:
    state = recurrence.state
    slot, head, rows, columns = state.strides
    steps = slot, head, rows if columns == 1 else columns
    is_wide = alignment_of(state.address_alignment, *(step * state.itemsize for step in steps)) >= 4 * state.itemsize
    return States.of(state, (slot, head, columns, rows) if recurrence.values_first else state.strides, is_wide)
