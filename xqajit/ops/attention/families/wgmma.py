"""The wgmma family is warp-specialised: a producer feeds Hopper's warpgroup products."""

from collections.abc import Iterator
from dataclasses import dataclass

from xqajit.jit.arch import Arch
from xqajit.ops.attention import blocks
from xqajit.ops.attention.families.pipeline import WARPGROUP, PipelineFamily, PipelineTiling, StagePart
from xqajit.ops.attention.shape import AttentionShape
from xqajit.ops.attention.tiling import PANEL_BYTES, Tiling

_REGISTERS_OF_THREE = 504  # One thread of each of three warpgroups has this many in all.
_MOST_PRODUCT_REGISTERS = 176


@dataclass(frozen=True)
class WgmmaTiling(PipelineTiling):
    family = "wgmma"
    widening_warps = 3  # TMA leaves these of the producer's warpgroup idle.

    @property
    def threads(self) -> int:
        return 32 * self.warps + WARPGROUP

    @property
    def reallocates_registers(self) -> bool:
        """Two warpgroups of workers need what the producer can spare."""
        return self.threads > 2 * WARPGROUP

    @property
    def producer_registers(self) -> int:
        return 72 if self.gathers else 40

    @property
    def worker_registers(self) -> int:
        return (_REGISTERS_OF_THREE - self.producer_registers) // 2

    @property
    def short_of_registers(self) -> bool:
        return super().short_of_registers or self.gathers or self.reallocates_registers

    @property
    def shares_weights(self) -> bool:
        return self.column_warps > 1

    @property
    def halves_stages(self) -> bool:
        is_divisible = not self.widens_boxes or self.has_value_buffer or self.warp_columns % PANEL_BYTES == 0
        return self.shares_weights and self.uses_tma and self.shape.values_in_keys and is_divisible

    @property
    def stage_parts(self) -> dict[str, StagePart]:
        parts = super().stage_parts
        if not self.halves_stages:
            return parts
        name = "values_" if self.has_value_buffer else ""
        whole, middle = parts[name], 2 * self.warp_columns // PANEL_BYTES
        left, right = (whole._replace(panels=panels) for panels in (whole.panels[:middle], whole.panels[middle:]))
        return parts | {name: left, "right_": right}

    @property
    def buffer_bytes(self) -> int:
        return super().buffer_bytes + (2 * self.rows * self.tile_tokens + 4 * self.rows) * self.shares_weights

    @property
    def is_pipelined(self) -> bool:
        """Whether a tile's p·v waits for the next tile's q·k, and so holds its values. Empty tiles prevent it."""
        has_room = (self.stages > 2 or self.separate_v_barriers) and not self.has_value_buffer
        return has_room and not self.shares_weights and not self.shape.tokens.scattered

    @property
    def overlaps_softmax(self) -> bool:
        """Whether the softmax starts before that p·v ends. With two stages, the values must be given back sooner."""
        return self.is_pipelined and self.stages > 2

    @property
    def frees_whole_stages(self) -> bool:
        """In fp8 the softmax is the limit, and a release before it would delay it. Four stages leave the loads time."""
        return self.multiplies_in_fp8 and self.is_pipelined and self.separate_v_barriers and self.stages > 3

    @property
    def stores_by_warp(self) -> bool:
        return self.is_pipelined

    @property
    def packs_partials(self) -> bool:
        """In float32 they would take as long as four tiles. float16 is eight times as exact as a bfloat16 result."""
        return self.shares_weights and self.separate_merge_launch and self.shape.out_dtype == "bfloat16"

    @property
    def spare_stages(self) -> int:
        return self.stages - 1 - self.overlaps_softmax

    @property
    def prefetches_tiles(self) -> bool:
        """With two stages to fill and nothing to widen, the copies alone keep as much in flight."""
        return self.gathers and (self.widens_tiles or self.spare_stages < 2)

    @property
    def tiles_in_flight(self) -> int:
        """A gathering producer has at least one on its way to a stage, and the next on its way there or to L2."""
        return 2 if self.gathers else self.spare_stages


class Wgmma(PipelineFamily):
    name, chips = WgmmaTiling.family, "sm_90a"
    # A beam's own tokens would leave most of 64 rows unused. Skip-softmax loads V late, and the producer runs ahead.
    features = frozenset(
        [
            *(blocks.PagedSequences, blocks.Alignment, blocks.Widening, blocks.QueryTail),
            *(blocks.Sinks, blocks.Cap, blocks.Alibi, blocks.Rotation, blocks.NewTokens, blocks.Drafts),
            *(blocks.Mask, blocks.Invariance, blocks.OutScale),
            *(blocks.Packing, blocks.Lookahead, blocks.Variants, blocks.Axes, blocks.Tables, blocks.QueryScale),
            *(blocks.SlotLists, blocks.Records, blocks.BlockScales),
            blocks.Carried,
        ]
    )
    extra_stages = 1  # Its workers may hold two stages.

    def runs_on(self, arch: Arch) -> bool:
        return arch.has_wgmma

    def tilings(self, shape: AttentionShape) -> Iterator[Tiling]:
        column_warps = 1 if shape.value_size <= 256 else 2
        for rows in (128, 64) if shape.row_tile == 128 else (64,):
            for tile_tokens in (128, 64, 32):
                tiling = WgmmaTiling(shape, rows, rows // 16, 1, column_warps, tile_tokens)
                # The weights stay in registers beside the scores.
                beside = tile_tokens // 4 + tile_tokens // 2 * shape.reads_for_each_key
                if tiling.gathers and tiling.reallocates_registers and shape.append and shape.draft_mask:
                    # These workers have fewer registers, and most to do.
                    beside += tile_tokens // 4 * (tile_tokens > 64)
                if tiling.accumulators + beside <= _MOST_PRODUCT_REGISTERS:
                    yield tiling
