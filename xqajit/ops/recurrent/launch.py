"""A server's whole step in at most four launches. The kernels themselves decide which sequences are theirs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.ops import runs
from xqajit.ops.recurrent import tiling
from xqajit.ops.recurrent.batch import Batch
from xqajit.ops.recurrent.blocks import Chunks, Segments, States, Tokens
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
    may_grow: bool = True  # the gates can give a decay above 1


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
    copied = recurrence.q, recurrence.k, recurrence.v, y
    rows = [view for view in (*copied, *recurrence.by_channel) if view]
    are_near = all(abs(batch.strides(view)[1]) < 2**31 for view in copied)  # as templates/recurrent/copies.cuh needs
    may_chunk = spec.has_chunks and not batch.invariant and runs.are_wide(*rows) and are_near
    if may_chunk and batch.offsets:
        call.build_all(spec)
    is_chunked = may_chunk and batch.most_tokens >= SHORTEST_CHUNKED

    tokens = _tokens(recurrence, all(view.alignment >= 4 * view.itemsize for view in rows))
    blocks = [tokens, _states(recurrence), recurrence.gates]
    chunks = Chunks(
        shortest_chunked=SHORTEST_CHUNKED if is_chunked else _NEVER,
        summaries=None,
        places=0,
        totals_offset=0,
        marks_offset=0,
        may_grow=False,
        block_heads=1,
    )
    blocks.append(batch.surveyed(call, spec, [*blocks, chunks], state))
    if is_chunked and batch.sequences:
        chunks = _launch_chunks(call, replace(spec, part="chunks"), recurrence, blocks, chunks)
        _launch_scan(call, replace(spec, part="scan"), recurrence, [*blocks, chunks])
    # This one comes last, since it also replaces the scan's results for the heads that have a decay above 1.
    if chunks.may_grow or not (is_chunked and batch.is_plain):
        served = batch.sequences + bool(batch.offsets)  # one more, for the rows of no sequence
        call.launch_exactly(spec, (served * _column_blocks(spec), tokens.heads), [*blocks, chunks], [y, state])
    return y


def _column_blocks(spec: RecurrentSpec) -> int:
    return spec.shape().value_size // tiling.columns(spec.shape())


def _launch_chunks(
    call: Call, spec: RecurrentSpec, recurrence: Recurrence, blocks: Sequence[Block], chunks: Chunks
) -> Chunks:
    """Does all the work that needs no state, and returns where that lies."""
    chunking, shape = call.plan(spec).context["chunking"], spec.shape()
    batch, heads = recurrence.batch, recurrence.y.shape[-2]
    places = 2 * runs.ceil_div(batch.rows, SHORTEST_CHUNKED)  # of templates/recurrent/chunk.cuh
    totals_offset = heads * batch.rows * chunking.summary_bytes
    marks_offset = totals_offset + heads * places * 4 * shape.key_size * shape.by_channel
    sharing = 1 if shape.by_channel else heads // recurrence.k.shape[-2]
    # Heads that share a block share its scores, but take turns. So they do that only once every SM has work.
    head_chunks = heads * runs.ceil_div(batch.rows, chunking.chunk_tokens)
    counts = (count for count in range(MOST_BLOCK_HEADS, 1, -1) if sharing % count == 0)
    chunks = replace(
        chunks,
        summaries=call.scratch(marks_offset + heads * places),
        places=places,
        totals_offset=totals_offset,
        marks_offset=marks_offset,
        may_grow=recurrence.may_grow,
        block_heads=next((count for count in counts if head_chunks >= count * call.sm_count), 1),
    )
    grid = batch.chunks(chunking.chunk_tokens) * (heads // chunks.block_heads)
    call.launch_exactly(spec, grid, [*blocks, chunks], [chunks.summaries])
    return chunks


def _launch_scan(call: Call, spec: RecurrentSpec, recurrence: Recurrence, blocks: Sequence[Block]) -> None:
    """The grid has a block for each task of both passes, so that no block has to wait for a later task of its own."""
    chunking, batch, heads = call.plan(spec).context["chunking"], recurrence.batch, recurrence.y.shape[-2]
    # The second bound keeps the kernel's products of chunks and cuts within 32 bits.
    most_cuts = minimum(
        call.sm_count // (heads * chunking.first_pass_tasks), 2**31 // batch.chunks(chunking.chunk_tokens)
    )
    segment_tokens = chunking.chunk_tokens << tiling.LOG2_SHORTEST_SEGMENT
    sharers = batch.sequences if batch.is_plain else 1
    has_room = chunking.splits and most_cuts >= sharers * chunking.least_share
    has_cuts = has_room and batch.most_tokens > tiling.FEWEST_SEGMENTS * segment_tokens - chunking.chunk_tokens
    cuts = minimum(most_cuts, batch.rows // segment_tokens) if has_cuts else 0
    segments = Segments(
        handovers=call.empty("handovers", [cuts * heads * chunking.handover_bytes], "uint8") if has_cuts else None,
        counters=call.counters if has_cuts else None,
        most_cuts=most_cuts,
        log2_shortest_segment=tiling.LOG2_SHORTEST_SEGMENT,
        sm_count=call.sm_count,
    )
    whole = minimum(batch.sequences, batch.rows // SHORTEST_CHUNKED) * _column_blocks(spec)
    tasks = heads * (whole + cuts * (chunking.first_pass_tasks + _column_blocks(spec)))
    written = [recurrence.y, recurrence.state, segments.handovers, segments.counters]
    call.launch_exactly(spec, minimum(tasks, _SCAN_WAVES * call.sm_count), [*blocks, segments], written)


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
