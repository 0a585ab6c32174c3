"""In the warp-specialised families, the tensor cores read a ring of stages that a producer fills."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from xqajit import dtypes
from xqajit.ops.attention.families.base import Family
from xqajit.ops.attention.shape import AttentionShape
from xqajit.ops.attention.tiling import PANEL_BYTES, Tiling
from xqajit.ops.cache_formats import NVFP4, RECORDS
from xqajit.ops.runs import ceil_div

WARPGROUP = 128  # A warpgroup has this many threads.
FEWEST_ROWS = 64  # No product has fewer.


class StagePart(NamedTuple):
    """These panels of a stage's keys or values have a full and an empty barrier of their own."""

    panels: range
    of_values: bool = False
    is_widened: bool = False
    is_copied: bool = True  # Otherwise it is made from the keys.

    @property
    def lands_narrow(self) -> bool:
        """Whether TMA hands it to the widening warps, at a third barrier."""
        return self.is_widened and self.is_copied

    @property
    def copied_panels(self) -> range:
        return range(self.panels.start // 2, ceil_div(self.panels.stop, 2)) if self.is_widened else self.panels


@dataclass(frozen=True)
class PipelineTiling(Tiling):
    widening_warps: ClassVar[int]

    @property
    def segments(self) -> int:
        """A shorter list makes room for the queries' scales beside three stages of 64 KiB."""
        return 12 if self.shape.rescales_queries else 16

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
        """The producer copies token by token. TMA takes 8 tokens or more, in aligned rows that need no scales."""
        shape, cache = self.shape, self.shape.cache
        is_aligned = cache.row_alignment(shape.key_size) == cache.row_alignment(shape.value_size) == 16
        return shape.has_small_pages or cache.dtype in (RECORDS, NVFP4) or not is_aligned

    @property
    def widens_boxes(self) -> bool:
        """Whether the block's last warps widen the 8-bit tiles that TMA brings."""
        return self.uses_tma and self.widens_tiles

    @property
    def multiplies_in_fp8(self) -> bool:
        """A gathering producer widens a tile before any product, which would overwrite MLA's keys."""
        return self.shape.has_fp8_operands and not (self.gathers and self.shape.values_in_keys)

    @property
    def has_value_buffer(self) -> bool:
        """MLA's 8-bit keys are widened into that buffer, while q·k reads them. There is no room for two."""
        return self.multiplies_in_fp8 and self.shape.values_in_keys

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
        return (self.uses_tma and self.stages_values) or self.has_value_buffer

    @property
    def frees_whole_stages(self) -> bool:
        """Whether the workers give a stage's keys back with its values, though each arrives by itself."""
        return False

    @property
    def stage_parts(self) -> dict[str, StagePart]:
        """Each part's key is the prefix of its barriers' names."""
        keys, values = (range(ceil_div(size, PANEL_BYTES)) for size in (self.key_row_bytes, self.value_row_bytes))
        parts = {"": StagePart(keys, is_widened=self.widens_boxes and not self.multiplies_in_fp8)}
        if self.separate_v_barriers:
            parts["values_"] = StagePart(
                values, of_values=True, is_widened=self.widens_boxes, is_copied=self.stages_values
            )
        return parts

    @property
    def buffer_bytes(self) -> int:
        prefetched_entries = 128 * (self.prefetches_queries and self.shape.has_table_rows)
        barriers = sum(2 + part.lands_narrow for part in self.stage_parts.values())
        return 8 * self.stages * (barriers - 2) + prefetched_entries

    @property
    def prefetches_queries(self) -> bool:
        return self.shape.q_dtype in dtypes.HALVES or self.multiplies_in_fp8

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
