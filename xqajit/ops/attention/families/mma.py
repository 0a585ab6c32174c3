"""In the mma family, all warps alike load with cp.async and multiply with ldmatrix and mma.sync."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from xqajit.jit.arch import KIB, Arch
from xqajit.ops.attention import blocks
from xqajit.ops.attention.families.base import Family
from xqajit.ops.attention.features import features_of
from xqajit.ops.attention.shape import AttentionShape
from xqajit.ops.attention.tiling import PANEL_BYTES, REGISTERS_PER_SM, Tiling

Refill = Literal["before wait", "after wait", "after products", "in turns"]

_STAGE_BYTES = 36 * KIB  # Two blocks then fit on an SM, and one's epilogue hides behind the other's loads.
_OTHER_REGISTERS = 95  # A thread needs these beside its accumulators.
_HUNGRY_FEATURES = frozenset([blocks.Drafts, blocks.NewTokens, blocks.Skipping, blocks.Invariance, blocks.BeamSearch])


@dataclass(frozen=True)
class MmaTiling(Tiling):
    family = "mma"
    segments = 32

    @property
    def threads(self) -> int:
        return 32 * self.warps

    @property
    def appends(self) -> bool:
        return self.shape.append

    @property
    def loader_warps(self) -> int:
        return self.warps

    @property
    def column_step_bytes(self) -> int:
        return PANEL_BYTES if self.column_warps > 1 else 32  # One ldmatrix brings 32 bytes of a row.

    @property
    def widens_fragments(self) -> bool:
        """Narrow caches are widened in registers, except records, and 4 bits that many row warps would each widen."""
        shape = self.shape
        if shape.cache.block_size:
            return self.row_warps <= 2 or shape.skip_softmax  # Its values come too late for another pass.
        return shape.cache.needs_widening and blocks.Records not in features_of(shape)

    @property
    def scales_weights(self) -> bool:
        """Whether a record's scales are applied to the scores and the weights, and not to its values."""
        return self.widens_fragments and blocks.Records in features_of(self.shape)

    @property
    def tile_cycles(self) -> float:
        products = (
            self.row_blocks * self.warp_tokens * (self.key_padded // self.column_warps + self.warp_columns) // 128
        )
        return 600 + 16 * products

    @property
    def refill(self) -> Refill:
        """Says where in the next tile's turn a spent stage is refilled.

        Blocks that share an SM each have two tiles or more on their way while they wait. With two stages that costs
        a second barrier. With more, the refill comes last, so that the products never wait for its copies to start,
        but a warp of 32 rows lacks the registers for that.
        """
        if self.blocks_per_sm == 1 or self.shape.skip_softmax:
            return "after wait"
        return "before wait" if self.stages == 2 or self.row_blocks > 1 else "after products"

    @property
    def transposes_output(self) -> bool:
        return self.rows == 8 and self.token_warps > 1

    @property
    def short_of_registers(self) -> bool:
        """Small pages add a register for each look-up to those of several costly features."""
        is_crowded = self.shape.has_small_pages and len(features_of(self.shape) & _HUNGRY_FEATURES) > 2
        return super().short_of_registers or is_crowded

    @property
    def holds_queries(self) -> bool:
        return self.row_blocks == 1 and self.key_padded // self.column_warps <= 144 and self.accumulators <= 96

    @property
    def preloads_queries(self) -> bool:
        """Queries are preloaded where that takes no more than 16 registers of a thread that has them to spare."""
        is_plain = self.holds_queries and not features_of(self.shape) & {*_HUNGRY_FEATURES, blocks.Rotation}
        return is_plain and self.key_padded <= 128 and self.rows * self.key_padded <= 32 * self.threads

    @property
    def loads_speculatively(self) -> bool:
        return self.shape.has_table_rows and not self.tiled

    @property
    def divides_head_dim(self) -> bool:
        """Column warps each multiply a part of q and k, and add their scores up in shared memory."""
        return self.column_warps > 1

    @property
    def partial_score_bytes(self) -> int:
        return 64 * self.warps * self.row_blocks * self.warp_tokens * self.divides_head_dim

    @property
    def query_bytes(self) -> int:
        """Once registers hold the queries, the partial scores take their place."""
        return max(super().query_bytes, self.partial_score_bytes * self.holds_queries)

    @property
    def buffer_bytes(self) -> int:
        return (0 if self.holds_queries else self.partial_score_bytes) + 640 * self.shape.has_table_rows


@dataclass(frozen=True)
class LatentTiling(MmaTiling):
    """Each of four column warps owns a quarter of MLA's latent, as keys and values. In a record that is one group."""

    @property
    def refill(self) -> Refill:
        """Eight warps have an SM to themselves. If all copied at once they would stall, and then leave DRAM idle."""
        return "in turns" if self.warps == 8 else super().refill

    @property
    def tile_cycles(self) -> float:
        """A scheduler's second warp hides some of the first one's waits."""
        return super().tile_cycles * (1.5 if self.warps == 8 else 1)

    @property
    def item_cost(self) -> int:
        """A wide q and its output each take about as long as a tile."""
        return 2

    @property
    def stages_queries(self) -> bool:
        return False

    @property
    def matches_queries(self) -> bool:
        return False

    @property
    def widens_fragments(self) -> bool:
        return self.shape.cache.needs_widening

    @property
    def key_row_bytes(self) -> int:
        """A record's rotary part has 16 bits."""
        return super().key_row_bytes + (self.shape.key_size - self.shape.value_size) * self.scales_weights

    @property
    def key_tile_bytes(self) -> int:
        return super().key_tile_bytes + 4 * self.column_warps * self.tile_tokens * self.scales_weights


class Mma(Family):
    name, chips = MmaTiling.family, "sm_80 and later"
    features = frozenset(
        [
            *(blocks.PagedSequences, blocks.BeamSearch, blocks.Alignment, blocks.Widening, blocks.QueryTail),
            *(blocks.Sinks, blocks.Cap, blocks.Alibi, blocks.Rotation, blocks.NewTokens, blocks.Drafts),
            *(blocks.Mask, blocks.Skipping, blocks.Invariance, blocks.OutScale),
            *(blocks.Packing, blocks.Lookahead, blocks.Variants, blocks.Axes, blocks.Tables, blocks.QueryScale),
            *(blocks.SlotLists, blocks.Records, blocks.BlockScales),
            blocks.Carried,
        ]
    )

    def runs_on(self, _arch: Arch) -> bool:
        return True

    def advantage(self, shape: AttentionShape) -> str:
        return f"with {shape.row_tile} rows for each KV head, memory is the limit"

    def tilings(self, shape: AttentionShape) -> Iterator[Tiling]:
        rows = shape.row_tile
        while rows >= 8:
            yield from sorted(_layouts(shape, rows, shape.tuning.warps or 4), key=_preference)
            rows //= 2

    def improvements(self, fitted: Tiling) -> list[MmaTiling]:
        """A lone block of four warps leaves the tensor cores idle in each softmax, so eight divide 128 rows.

        Warps of 32 rows stay if they widen, since twice as many would each widen the whole tile.
        Four warps cannot widen MLA's latents at DRAM's rate, and two blocks would leave twice the splits to merge.
        """
        if isinstance(fitted, LatentTiling) and fitted.widens_fragments and fitted.warps == 4:
            return [replace(fitted, token_warps=2, tile_tokens=64)]
        is_lone = fitted.blocks_per_sm == 1 and fitted.warps == 4 and fitted.shape.row_tile >= 128
        if not is_lone or (fitted.widens_fragments and fitted.row_blocks > 1):
            return []
        return sorted((each for each in _layouts(fitted.shape, 128, 8) if each.row_warps == 8), key=_preference)

    def useful_blocks(self, tiling: Tiling, arch: Arch) -> int:
        """A third block spares a batch of short requests a second turn, but only plain kernels have the registers."""
        assert isinstance(tiling, MmaTiling)
        shape = tiling.shape
        is_plain = tiling.preloads_queries and tiling.loads_speculatively and not shape.reads_for_each_key
        is_simple_cache = not (shape.has_small_pages or shape.cache.block_size or shape.variant)
        return 3 if arch.has_wgmma and tiling.transposes_output and is_plain and is_simple_cache else 2

    def most_blocks(self, tiling: Tiling) -> int:
        return REGISTERS_PER_SM // (tiling.threads * min(255, tiling.accumulators + _OTHER_REGISTERS))


def _preference(tiling: MmaTiling) -> tuple[int, bool, bool]:
    """Small stages go first. Warps that must divide a wide head anyway divide it enough to hold their part of q."""
    rereads_queries = tiling.shape.value_size > 256 and not tiling.holds_queries
    may_spill = len(features_of(tiling.shape) & _HUNGRY_FEATURES) > 2 and tiling.warp_tokens > 32
    return max(tiling.key_tile_bytes + tiling.value_tile_bytes, _STAGE_BYTES), rereads_queries, may_spill


def _layouts(shape: AttentionShape, rows: int, warps: int) -> Iterator[MmaTiling]:
    for warp_rows in _warp_rows(shape):
        row_warps = max(1, rows // warp_rows)
        for column_warps in (1, 2, 4):
            token_warps, uneven = divmod(warps, row_warps * column_warps)
            for tile_tokens in (128, 64, 32, 16) if warps in (2, 4, 8) and not uneven else ():
                kind = LatentTiling if shape.has_deepseek_latents and column_warps == 4 else MmaTiling
                tiling = kind(shape, rows, row_warps, token_warps, column_warps, tile_tokens)
                if (
                    16 <= tiling.warp_tokens <= 64 // tiling.row_blocks
                    and tile_tokens * tiling.loader_lanes >= 32 * warps  # Each warp's copy instruction is full.
                    and tiling.accumulators <= _most_accumulators(shape)
                    and tiling.row_blocks * tiling.warp_columns <= 256
                ):
                    yield tiling


def _most_accumulators(shape: AttentionShape) -> int:
    """Widening, appending and a variant each hold registers of their own through the main loop."""
    return 136 if (shape.cache.needs_widening and shape.append) or (shape.variant and shape.reads_for_each_key) else 160


def _warp_rows(shape: AttentionShape) -> tuple[int, ...]:
    """A warp of 32 rows reads and widens a tile half as often, but has no registers to spare for features."""
    if (
        features_of(shape) & _HUNGRY_FEATURES
        or shape.reads_for_each_key
        or shape.has_small_pages
        or shape.key_size > 128
    ):
        return (16,)
    return (32, 16) if shape.cache.needs_widening else (16, 32)
