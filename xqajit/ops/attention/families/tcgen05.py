"""The tcgen05 family is warp-specialised, with a producer, two MMA warps and one or two softmax warpgroups."""

from collections.abc import Iterator
from dataclasses import dataclass

from xqajit.jit.arch import Arch
from xqajit.ops.attention import blocks
from xqajit.ops.attention.families.pipeline import WARPGROUP, PipelineFamily, PipelineTiling
from xqajit.ops.attention.shape import AttentionShape
from xqajit.ops.attention.tiling import PANEL_BYTES, Tiling

_TENSOR_LANES, _TENSOR_COLUMNS = 128, 512
_WIDEST_PRODUCT = 256


@dataclass(frozen=True)
class Tcgen05Tiling(PipelineTiling):
    family = "tcgen05"
    layout = "rows"
    widening_warps = 4

    @property
    def softmax_groups(self) -> int:
        return 32 * self.warps // WARPGROUP

    @property
    def row_lanes(self) -> int:
        """A row takes this many lanes of tensor memory, and so this many threads."""
        return _TENSOR_LANES * self.softmax_groups // self.rows

    @property
    def own_tokens(self) -> int:
        return self.tile_tokens // self.row_lanes

    @property
    def score_run(self) -> int:
        """One load takes this many of a thread's scores. It must fit the registers that a thread has at launch."""
        return min(self.own_tokens, 64) if self.threads > 3 * WARPGROUP else self.own_tokens

    @property
    def own_columns(self) -> int:
        return self.warp_columns // self.row_lanes

    @property
    def column_step_bytes(self) -> int:
        return PANEL_BYTES * self.row_lanes

    @property
    def store(self) -> str:
        return "rows"

    # Tensor memory.

    @property
    def query_columns(self) -> int:
        return self.key_padded * self.key_bits // 32

    def columns_with(self, score_buffers: int) -> int:
        return self.softmax_groups * (self.own_columns + self.tile_tokens // 2) + score_buffers * self.tile_tokens

    @property
    def score_buffers(self) -> int:
        return self.softmax_groups if self.columns_with(self.softmax_groups) <= _TENSOR_COLUMNS else 1

    @property
    def holds_queries(self) -> bool:
        """Queries move to tensor memory if there is room, and reading them for each small tile would be the limit."""
        fits = self.columns_with(1) + self.query_columns <= _TENSOR_COLUMNS
        return self.rows == _TENSOR_LANES and self.tile_tokens < 128 and fits

    @property
    def allocated_columns(self) -> int:
        used = self.columns_with(self.score_buffers) + self.query_columns * self.holds_queries
        return 1 << (used - 1).bit_length()

    # Warps and registers.

    @property
    def producer_warps(self) -> int:
        return self.loader_warps if self.gathers else 1

    @property
    def threads(self) -> int:
        """The MMA warps share a warpgroup with a producer that leaves them room."""
        return WARPGROUP * (self.softmax_groups + 1 + (self.gathers or self.widens_boxes))

    @property
    def accumulators(self) -> int:
        return self.own_tokens

    @property
    def reallocates_registers(self) -> bool:
        return self.softmax_groups > 1

    @property
    def worker_registers(self) -> int:
        return 176 if self.gathers else 208 if self.widens_boxes else 224

    @property
    def producer_registers(self) -> int:
        """A thread of the warpgroup that gathers or widens has this many registers."""
        return 104 if self.gathers else 40

    @property
    def product_registers(self) -> int:
        return 56

    @property
    def short_of_registers(self) -> bool:
        return self.reallocates_registers

    def is_short_of_exponentials(self, arch: Arch) -> bool:
        """On sm_100 a score's exponential takes as long as its products at head 128. sm_103 is twice as quick."""
        return arch.number == 100 and self.row_lanes * (self.key_padded + self.warp_columns) <= 256

    # The ring.

    @property
    def tiles_in_flight(self) -> int:
        return 2 if self.gathers else self.stages - 1

    @property
    def buffer_bytes(self) -> int:
        return super().buffer_bytes + 80  # The family has further barriers.


class Tcgen05(PipelineFamily):
    name, chips = Tcgen05Tiling.family, "sm_100 and sm_103"
    # Beams and skip-softmax are missing for the same reasons as in wgmma.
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
    extra_stages = 2  # A stage is held from a tile's first product to its last.

    def runs_on(self, arch: Arch) -> bool:
        return arch.has_tcgen05

    def tilings(self, shape: AttentionShape) -> Iterator[Tiling]:
        """64 rows take a product as long as 128 do, so they are for heads that leave no room for more."""
        heights = [(256, 8)] * (shape.row_tile == 128) + [(128, 4), (64, 4)]
        candidates = [(*height, tile_tokens) for height in heights for tile_tokens in (128, 64)]
        for rows, warps, tile_tokens in [*candidates, *[(64, 4, 32)] * (shape.key_size + shape.value_size > 512)]:
            tiling = Tcgen05Tiling(shape, rows, warps, 1, 1, tile_tokens)
            # A gathering producer has no separate barriers for values, so it needs more and smaller stages.
            if tile_tokens > 64 and (tiling.gathers or shape.reads_for_each_key):
                continue
            if tiling.own_columns <= _WIDEST_PRODUCT and tiling.columns_with(1) <= _TENSOR_COLUMNS:
                yield tiling
