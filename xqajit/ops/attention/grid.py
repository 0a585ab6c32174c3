"""The grid of an attention launch. It depends on the arrays' shapes alone; blocks divide the work on the device."""

from dataclasses import dataclass

from xqajit.errors import InputError
from xqajit.ops.attention.queries import Queries
from xqajit.ops.attention.tiling import Tiling
from xqajit.ops.checks import INT_MAX
from xqajit.ops.runs import ceil_div
from xqajit.runtime.record import COUNTER_BYTES

_MOST_BLOCKS = COUNTER_BYTES // 16  # each has two places for partial results, with two counters each
_SHORT_QUERIES = 16  # the row tiles of so few tokens see all but the same keys
_WAVES_WITHOUT_SPLITS = 4


@dataclass(frozen=True)
class Grid:
    blocks: tuple[int, int, int]
    slots: int
    row_tiles: int
    sibling_bits: int = 0
    unsplit: bool = False
    scratch_bytes: int = 0


def choose_grid(tiling: Tiling, queries: Queries, capacity: int, sm_count: int) -> Grid:
    shape, resident = tiling.shape, min(sm_count * tiling.blocks_per_sm, _MOST_BLOCKS)
    most_queries = queries.most * queries.beam_width
    all_queries = queries.leading[0] if queries.offsets else most_queries
    if all_queries * shape.group * shape.kv_heads > INT_MAX // 2:
        raise InputError(f"q has {all_queries} tokens in a row, and at most {INT_MAX // 2} query heads fit in one")
    row_tiles = ceil_div(most_queries * shape.group, tiling.rows)
    sibling_bits = _sibling_bits(tiling, queries, row_tiles, resident)
    row_tiles >>= sibling_bits
    slots = queries.requests * row_tiles
    if tiling.tiled and queries.offsets and queries.requests:
        slots = all_queries * shape.group // (tiling.rows << sibling_bits) + queries.requests

    # With this many items the hardware balances the blocks, and running a head's row tiles together keeps its KV in L2.
    uniform = not queries.offsets and not shape.batch_invariant and queries.requests <= 65535
    if uniform and row_tiles > 1 and not sibling_bits and slots * shape.kv_heads >= _WAVES_WITHOUT_SPLITS * resident:
        return Grid((row_tiles, shape.kv_heads, queries.requests), slots, row_tiles, unsplit=True)

    most_cost = slots * (tiling.item_cost + shape.beam_width * (ceil_div(capacity, tiling.tile_tokens) + 1))
    if most_cost > INT_MAX:
        raise InputError(
            f"{slots} row tiles with room for {capacity} tokens each are too many for one call; split the batch"
        )
    columns = shape.kv_heads << sibling_bits
    shares = max(1, min(_filling_shares(tiling, columns, resident), ceil_div(most_cost, 2 * tiling.item_cost)))
    partials = 2 * columns * shares * (tiling.most_pieces if shape.batch_invariant else shares > 1)
    return Grid((columns, shares, 1), slots, row_tiles, sibling_bits, scratch_bytes=partials * tiling.partial_bytes)


def _filling_shares(tiling: Tiling, columns: int, resident: int) -> int:
    """One wave of blocks. Where arithmetic is the limit and that would leave many SMs idle, a few fuller waves."""
    for waves in range(1, _WAVES_WITHOUT_SPLITS + 1) if tiling.tiled else ():
        shares = waves * resident // columns
        if 0.9 * waves * resident <= shares * columns <= _MOST_BLOCKS:
            return shares
    return resident // columns


def _sibling_bits(tiling: Tiling, queries: Queries, row_tiles: int, resident: int) -> int:
    """Row tiles that read the same tokens run side by side, so that all but one find them in L2."""
    shape = tiling.shape
    if shape.batch_invariant or shape.beam_width > 1 or queries.most > _SHORT_QUERIES:
        return 0
    always_there = ceil_div(shape.group, tiling.rows) if queries.offsets else row_tiles
    bits = 0
    while not (always_there | row_tiles) >> bits & 1 and shape.kv_heads << (bits + 1) <= resident:
        bits += 1
    return bits
