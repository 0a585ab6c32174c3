"""Chooses an attention launch's persistent grid from the arrays' shapes. Blocks divide the work on the device."""

from collections.abc import Sequence
from dataclasses import dataclass

from xqajit.errors import InputError
from xqajit.ops.attention.queries import Queries
from xqajit.ops.attention.tiling import Tiling
from xqajit.ops.checks import INT_MAX
from xqajit.ops.runs import ceil_div
from xqajit.runtime.counts import maximum, minimum
from xqajit.runtime.record import COUNTER_BYTES

_MOST_BLOCKS = COUNTER_BYTES // 16  # Each block has two partial results, with two counters each.
_MOST_WAVES = 4
_MOST_SIBLINGS = 32  # Each lane of a warp estimates the time for one number.


@dataclass(frozen=True)
class Grid:
    blocks: tuple[int, int]
    scratch_bytes: int
    row_tiles: int = 1  # No request has more.
    most_siblings: int = 1
    force_round_robin: bool = False  # Stream-K's line of costs might not fit in 32 bits.
    # If requests have one row tile, `sm_shares` shares put a block on each SM. Round robin takes a multiple of that.
    sm_shares: int = 1
    round_robin_shares: int = 1


def choose_grid(tiling: Tiling, queries: Queries, counts: Sequence[int], capacity: int, sm_count: int) -> Grid:
    """For the requests with `counts[0]` to `counts[-1]` queries.

    `minimum` and `maximum` take no branch, so one formula serves a server's changing counts.
    """
    shape, resident = tiling.shape, min(sm_count * tiling.blocks_per_sm, _MOST_BLOCKS)
    most_queries = counts[-1] * queries.beam_width
    all_queries = queries.leading[0] if queries.offsets else most_queries
    if all_queries * shape.group * shape.kv_heads > INT_MAX // 2:
        raise InputError(f"q has {all_queries} tokens in a row, and at most {INT_MAX // 2} query heads fit in one")
    row_tiles = ceil_div(most_queries * shape.group, tiling.rows)
    items = queries.requests * row_tiles
    if queries.offsets:
        served = minimum(queries.requests, all_queries // counts[0])
        items = minimum(served * row_tiles, all_queries * shape.group // tiling.rows + served)

    most_cost = items * (tiling.item_cost + shape.beam_width * (ceil_div(capacity, tiling.tile_tokens) + 1))
    if (most_cost > INT_MAX and not tiling.tiled) or items * shape.kv_heads > INT_MAX // 2:
        raise InputError(
            f"{items} row tiles with room for {capacity} tokens each are too many for one call; split the batch"
        )
    if not tiling.tiled:
        most_shares = maximum(1, minimum(resident // shape.kv_heads, most_cost))
        # More than two blocks on an SM help only by sparing requests a second turn.
        useful_blocks = sm_count * maximum(2, ceil_div(items * shape.kv_heads, sm_count))
        shares = minimum(most_shares, maximum(1, useful_blocks // shape.kv_heads))
        sm_shares = minimum(max(1, sm_count // shape.kv_heads), shares)
        scratch_bytes = _scratch_bytes(tiling, shape.kv_heads * most_shares)
        return Grid(
            (shape.kv_heads, shares), scratch_bytes, sm_shares=sm_shares, round_robin_shares=shares - shares % sm_shares
        )
    useful_shares = maximum(1, ceil_div(most_cost, tiling.smallest_share))
    blocks = minimum(_filling_blocks(shape.kv_heads, resident), shape.kv_heads * useful_shares)
    # A sibling goes as far as its neighbours, so under batch invariance its splits would depend on them.
    alone = shape.batch_invariant or shape.beam_width > 1
    most_siblings = 1 if alone else minimum(row_tiles, blocks // shape.kv_heads, _MOST_SIBLINGS)
    return Grid((blocks, 1), _scratch_bytes(tiling, blocks), row_tiles, most_siblings, most_cost > INT_MAX)


def _filling_blocks(heads: int, resident: int) -> int:
    """Gives one wave of blocks, or a few fuller waves where whole shares would leave many SMs idle."""
    for blocks in range(resident, min(_MOST_WAVES * resident, _MOST_BLOCKS) + 1, resident):
        if blocks % heads <= 0.1 * blocks:
            return blocks
    return max(resident, heads)


def _scratch_bytes(tiling: Tiling, blocks: int) -> int:
    shape = tiling.shape
    splits = tiling.most_splits if shape.batch_invariant else blocks >= 2 * shape.kv_heads
    return 2 * blocks * splits * tiling.partial_bytes
