"""In the warp-specialised families, the tensor cores read a ring of stages that a producer fills."""

from dataclasses import dataclass
from typing import NamedTuple

from xqajit import dtypes
from xqajit.ops.attention.families.base import Family
from xqajit.ops.attention.shape import AttentionShape
from xqajit.ops.attention.tiling import PANEL_BYTES, Tiling
from xqajit.ops.runs import ceil_div

WARPGROUP = 128  # A warpgroup has this many threads.
FEWEST_ROWS = 64  # No product has fewer.


class StagePart(NamedTuple):
    """These panels of a stage's keys or values have a full and an empty barrier of their own."""

    panels: range
    of_values: bool = False


@dataclass(frozen=True)
class PipelineTiling(Tiling):
    segments = 16

    @property
    def loader_warps(self) -> int:
        return WARPGROUP // 32

    @property
    def column_step_bytes(self) -> int:
        return PANEL_BYTES

    @property
    def widens_fragments(self) -> bool:
        return False

    @property
    def gathers(self) -> bool:
        """The producer copies token by token, since TMA neither widens nor takes fewer than 8 tokens."""
        return self.shape.cache.needs_widening or self.shape.has_small_pages

    @property
    def uses_tma(self) -> bool:
        return not self.gathers

    @property
    def prefetches_tiles(self) -> bool:
        return self.gathers

    @property
    def tensor_maps(self) -> list[str]:
        return [] if self.gathers else ["keys"] if self.shape.values_in_keys else ["keys", "values"]

    @property
    def separate_v_barriers(self) -> bool:
        """Whether a stage's values have full and empty barriers of their own, apart from its keys'.

        A tile's keys are spent a whole turn before its values, and often only two stages fit.
        """
        return self.uses_tma and self.stages_values

    @property
    def stage_parts(self) -> dict[str, StagePart]:
        """Each part's key is the prefix of its barriers' names."""
        parts = {"": StagePart(range(ceil_div(self.key_row_bytes, PANEL_BYTES)))}
        if self.separate_v_barriers:
            parts["values_"] = StagePart(range(ceil_div(self.value_row_bytes, PANEL_BYTES)), of_values=True)
        return parts

    @property
    def buffer_bytes(self) -> int:
        prefetched_entries = 128 * (self.prefetches_queries and self.shape.has_table_rows)
        return 16 * self.stages * (len(self.stage_parts) - 1) + prefetched_entries

    @property
    def prefetches_queries(self) -> bool:
        return self.shape.q_dtype in dtypes.HALVES

    @property
    def stores_vectors(self) -> bool:
        return self.shape.out_dtype in dtypes.HALVES


class PipelineFamily(Family):
    def advantage(self, shape: AttentionShape) -> str | None:
        if shape.has_deepseek_latents and shape.row_tile <= 16:  # One mma holds these rows, and registers their q.
            return None
        if shape.values_in_keys:
            return f"{self.name} reads MLA's wide queries from shared memory at no cost in registers"
        if shape.row_tile >= FEWEST_ROWS:
            return f"with {shape.row_tile} rows for each KV head, arithmetic is the limit"
        return None

    def most_blocks(self, _tiling: Tiling) -> int:
        return 1
