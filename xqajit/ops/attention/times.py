"""Rough times of a block's steps, by which a kernel chooses how to divide a batch.

The constants are cycles on the simulated H100. Only their ratios count, and a wrong one costs speed alone.
"""

from dataclasses import dataclass

from xqajit.ops.attention.tiling import Tiling

_DRAM_BYTES_PER_SM_CYCLE, _L2_BYTES_PER_SM_CYCLE = 13, 25
_MERGE_CYCLES = 3200  # A fence, an atomic and a load from L2 follow one another.
_SPLIT_CYCLES_PER_ROW, _SHARED_SPLIT_CYCLES_PER_ROW = 12, 4  # In a second launch, many blocks share the merge.
_ITEM_CYCLES, _ITEM_CYCLES_PER_ROW = 2500, 130


@dataclass(frozen=True)
class Times:
    """The unit is the time that a block needs for a tile when it waits for no load."""

    dram: float  # DRAM takes this long to bring every SM a tile.
    merge: float  # An item's result comes this long after its last split.
    split: float  # Each of the item's splits adds this to the merge.
    partial: float  # A wide block takes this long to store a partial result, and to merge it in a second launch.
    item: float  # Storing one item's output and preparing the next one's queries takes this long.


def times_of(tiling: Tiling) -> Times:
    cycles = (
        tiling.tile_bytes / _DRAM_BYTES_PER_SM_CYCLE,
        _MERGE_CYCLES,
        (_SHARED_SPLIT_CYCLES_PER_ROW if tiling.separate_merge_launch else _SPLIT_CYCLES_PER_ROW) * tiling.rows,
        tiling.partial_bytes * (1 + tiling.separate_merge_launch) / _L2_BYTES_PER_SM_CYCLE,
        _ITEM_CYCLES + _ITEM_CYCLES_PER_ROW * tiling.rows,
    )
    return Times(*(round(each / tiling.tile_cycles, 2) for each in cycles))
