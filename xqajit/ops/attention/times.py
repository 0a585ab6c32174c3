"""Rough times of a block's steps, by which a kernel chooses how to divide a batch.

The constants are cycles on the simulated H100. Only their ratios count, and a wrong one costs speed alone.
"""

from dataclasses import dataclass

from xqajit.ops.attention.tiling import Tiling

_DRAM_BYTES_PER_SM_CYCLE = 13
_MERGE_CYCLES = 3200  # a fence, an atomic and a load from L2, one after the other
_PIECE_CYCLES_PER_ROW = 12
_ITEM_CYCLES, _ITEM_CYCLES_PER_ROW = 2500, 130


@dataclass(frozen=True)
class Times:
    """In units of what a block needs for a tile when it waits for no load."""

    dram: float  # to bring every SM a tile
    merge: float  # from a split item's last piece to its result
    piece: float  # that each of its pieces adds to that
    item: float  # to store one item's output and prepare the next one's queries


def times_of(tiling: Tiling) -> Times:
    cycles = (
        tiling.tile_bytes / _DRAM_BYTES_PER_SM_CYCLE,
        _MERGE_CYCLES,
        _PIECE_CYCLES_PER_ROW * tiling.rows,
        _ITEM_CYCLES + _ITEM_CYCLES_PER_ROW * tiling.rows,
    )
    return Times(*(round(each / tiling.tile_cycles, 2) for each in cycles))
