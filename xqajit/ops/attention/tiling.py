"""A tiling lays an attention shape onto a block, and gives the sizes that follow. Each family has a subclass."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from xqajit.jit.arch import KIB
from xqajit.ops.attention.shape import MOST_DRAFT_TOKENS, AttentionShape
from xqajit.ops.runs import ceil_div, round_up

REGISTERS_PER_SM = 65536
PANEL_BYTES = 128


@dataclass(frozen=True)
class Tiling(ABC):
    family: ClassVar[str]
    layout: ClassVar[str] = "fragments"  # This names a file in templates/attention/layout.

    shape: AttentionShape
    rows: int
    row_warps: int
    token_warps: int
    column_warps: int
    tile_tokens: int
    stages: int = 2
    blocks_per_sm: int = 1
    has_fp8_mma: bool = False  # This is the chip's.

    # Each family decides the following.

    @property
    @abstractmethod
    def threads(self) -> int: ...

    @property
    @abstractmethod
    def segments(self) -> int:
        """A block lists this many at a time."""

    @property
    @abstractmethod
    def loader_warps(self) -> int: ...

    @property
    @abstractmethod
    def column_step_bytes(self) -> int:
        """A warp's columns of a value come in multiples of this."""

    @property
    @abstractmethod
    def buffer_bytes(self) -> int:
        """The family's own members.cuh takes this much shared memory."""

    @property
    @abstractmethod
    def widens_fragments(self) -> bool:
        """Whether a narrow cache is widened in registers, and not in shared memory."""

    @property
    def multiplies_in_fp8(self) -> bool:
        """Whether q·k runs on fp8 tensor cores. Only the values are then widened."""
        return self.has_fp8_mma and self.shape.has_fp8_operands and self.stages_queries

    @property
    def appends(self) -> bool:
        """Whether a launch that attends can write new tokens. Otherwise a launch before it stores them."""
        return False

    @property
    def short_of_registers(self) -> bool:
        return self.accumulators > 128

    @property
    def tiles_in_flight(self) -> int:
        """This many tiles are loading while the workers compute on another."""
        return self.stages - 1

    @property
    def uses_tma(self) -> bool:
        return False

    @property
    def prefetches_tiles(self) -> bool:
        """Whether the producer prefetches the tile after those in flight to L2."""
        return False

    @property
    def prefetches_queries(self) -> bool:
        return False

    @property
    def loads_speculatively(self) -> bool:
        """Whether a block loads a tile before it knows its work."""
        return False

    @property
    def preloads_queries(self) -> bool:
        """Whether the next item's queries are loaded into registers ahead of time."""
        return False

    @property
    def stages_queries(self) -> bool:
        """Whether the queries pass through shared memory."""
        return True

    @property
    def stores_vectors(self) -> bool:
        """Whether the epilogue stores 16 bytes for each lane."""
        return False

    @property
    def stores_by_warp(self) -> bool:
        """Whether a warp stores its rows without waiting for the others. Its main loop then prefetches the next q."""
        return False

    @property
    def store(self) -> str:
        """Names the epilogue's way of storing the output, as in templates/attention/store_*.cuh."""
        return "staged" if self.token_warps > 1 else "direct"

    # Warps and accumulators.

    @property
    def warps(self) -> int:
        """Counts the workers, which are the warps that compute the softmax."""
        return self.row_warps * self.token_warps * self.column_warps

    @property
    def tiled(self) -> bool:
        """Work is divided by row tile: a request may have several, or its splits must not depend on the batch."""
        return self.shape.any_row_count or self.rows < self.shape.row_tile or self.shape.batch_invariant

    @property
    def schedule(self) -> str:
        """Names what blocks divide among themselves, as in templates/attention/schedule."""
        return "row_tiles" if self.tiled else "requests"

    @property
    def row_blocks(self) -> int:
        return ceil_div(self.rows, 16 * self.row_warps)

    @property
    def warp_tokens(self) -> int:
        return self.tile_tokens // self.token_warps

    @property
    def warp_columns(self) -> int:
        step = 8 * self.column_step_bytes // self.held_bits
        return round_up(ceil_div(self.shape.value_size, self.column_warps), step)

    @property
    def transposes_output(self) -> bool:
        """Whether the output is accumulated as its transpose, as in templates/attention/layout."""
        return False

    @property
    def accumulators(self) -> int:
        """A thread needs this many registers for the output and one tile's scores."""
        output = self.warp_columns // (4 if self.transposes_output else 2)
        return self.row_blocks * (output + self.warp_tokens // 2)

    @property
    def matches_queries(self) -> bool:
        """Whether the queries are reordered or rescaled to suit a widened cache."""
        return (self.widens_fragments or self.shape.rescales_queries) and not self.multiplies_in_fp8

    @property
    def query_chunk(self) -> int:
        """16 bytes of a staged query hold this many elements."""
        return 16 if self.multiplies_in_fp8 else 8

    @property
    def query_run(self) -> int:
        """One lane takes this many neighbouring 16-byte chunks of a query."""
        return max(2, 16 // self.held_bits) if self.matches_queries else 1

    @property
    def query_lanes(self) -> int:
        """This many lanes share a row of q while it is staged."""
        covering = 1 << (ceil_div(self.key_padded, self.query_chunk * self.query_run) - 1).bit_length()
        return min(32, max(4, covering if self.preloads_queries else min(covering, 32 * self.warps // self.rows)))

    # Shared memory.

    @property
    def widens_tiles(self) -> bool:
        return self.shape.cache.needs_widening and not self.widens_fragments

    @property
    def held_bits(self) -> int:
        """A tile's values have this many bits in shared memory."""
        return self.shape.cache.bits if self.widens_fragments else 16

    @property
    def key_bits(self) -> int:
        return 8 if self.multiplies_in_fp8 else self.held_bits

    @property
    def key_padded(self) -> int:
        return round_up(self.shape.key_size, 256 // self.key_bits)

    @property
    def value_row_bytes(self) -> int:
        return self.column_warps * self.warp_columns * self.held_bits // 8

    @property
    def key_row_bytes(self) -> int:
        values = self.column_warps * self.warp_columns * self.shape.values_in_keys
        return max(self.key_padded, values) * self.key_bits // 8

    @property
    def panel(self) -> int:
        """This many 16-byte chunks of a row lie side by side in shared memory."""
        widest = max(self.key_row_bytes, self.value_row_bytes)
        return 8 if widest > 64 else 2 if (widest, self.held_bits) == (32, 4) else 4

    @property
    def key_tile_bytes(self) -> int:
        return self._tile_bytes(self.key_row_bytes)

    @property
    def value_tile_bytes(self) -> int:
        return self._tile_bytes(self.value_row_bytes) if self.stages_values or self.has_value_buffer else 0

    def _tile_bytes(self, row_bytes: int) -> int:
        """Block scales follow a tile that stays narrow: for each 32 bytes of a row, a word a token and a gap."""
        scales = row_bytes // 32 * 4 * (self.tile_tokens + 16) if self.held_bits == 4 else 0
        return self.tile_tokens * round_up(row_bytes, 16 * self.panel) + round_up(scales, PANEL_BYTES)

    @property
    def has_value_buffer(self) -> bool:
        """Whether one tile's values lie in a buffer outside the ring of stages."""
        return self.shape.skip_softmax

    @property
    def stages_values(self) -> bool:
        """Whether the values travel through the ring of stages beside the keys."""
        return not self.shape.values_in_keys and not self.shape.skip_softmax

    @property
    def stage_bytes(self) -> int:
        loaded = self.key_tile_bytes + self.value_tile_bytes * self.stages_values
        return (
            loaded
            if self.token_warps == 1
            else max(loaded, round_up(self._staging_bytes(self._band_step), PANEL_BYTES))
        )

    @property
    def query_bytes(self) -> int:
        return self.rows * round_up(16 * self.key_padded // self.query_chunk, PANEL_BYTES)

    @property
    def segment_bytes(self) -> int:
        return 80 if self.shape.tokens.in_order else 96

    @property
    def shared_bytes(self) -> int:
        """Gives the size of `Shared` in templates/attention/shared.cuh, which checks it."""
        shape = self.shape
        return (
            self.stages * self.stage_bytes
            + self.value_tile_bytes * self.has_value_buffer
            + self.query_bytes
            + self.buffer_bytes
            + self.segments * self.segment_bytes
            + 8 * self.token_warps * self.rows
            + 4 * self.rows * shape.rescales_queries
            + 2 * MOST_DRAFT_TOKENS * shape.draft_mask
            + 20 * self.stages * shape.tokens.scattered
            + (16 + 20 * self.threads // 32) * (not self.tiled)  # The cursor grows, and each warp has a survey.
            + 256  # The barriers and the cursor take this.
        )

    @property
    def band(self) -> int:
        """The token warps add up this many of each warp's columns at once, in a spent stage."""
        bands = range(self._band_step, self.warp_columns + 1, self._band_step)
        widest = max(band for band in bands if self._staging_bytes(band) <= self.stage_bytes)
        return round_up(ceil_div(self.warp_columns, ceil_div(self.warp_columns, widest)), self._band_step)

    @property
    def _band_step(self) -> int:
        """A band is a multiple of the columns that a row's four lanes hold side by side."""
        return max(16, 128 // self.held_bits)

    def _staging_bytes(self, band: int) -> int:
        return 4 * self.token_warps * self.rows * (self.column_warps * band + (8 if self.held_bits == 16 else 16))

    # Loads.

    @property
    def part_bytes(self) -> int:
        """A lane copies this many bytes at once. One that widens in place takes 16 elements."""
        return 2 * self.shape.cache.bits if self.widens_tiles else 16

    @property
    def loader_lanes(self) -> int:
        """This many lanes copy each token."""
        return self.panel // 2 if self.widens_tiles else self.panel

    @property
    def lookups(self) -> int:
        run = self.tile_tokens // self.loader_warps
        passes = run * self.loader_lanes // 32
        return min(passes, ceil_div(run, self.shape.page_run or run)) if self.shape.tokens.in_order else passes

    @property
    def box_tokens(self) -> int:
        return min(self.tile_tokens, self.shape.page_run or self.tile_tokens)

    @property
    def tile_bytes(self) -> int:
        """A tile takes this many bytes in the cache."""
        sizes = [self.shape.key_size, self.shape.value_size][: 1 + self.stages_values]
        return self.tile_tokens * sum(map(self.shape.cache.token_bytes, sizes))

    @property
    def bytes_in_flight_per_sm(self) -> int:
        return self.blocks_per_sm * self.tiles_in_flight * self.tile_bytes

    # Splitting and merging.

    @property
    def item_cost(self) -> int:
        return 1 + self.rows // max(self.tile_tokens, 33)

    @property
    def tile_cycles(self) -> float:
        """A tile takes roughly this many cycles in a block that waits for no load."""
        return 400 + self.rows * self.tile_tokens * (self.shape.key_size + self.shape.value_size) / 2048

    @property
    def separate_merge_launch(self) -> bool:
        """Whether a second launch merges. One block would read such wide results more slowly than all made them."""
        return (self.shape.values_in_keys or self.shape.value_size > 256) and not self.shape.batch_invariant

    @property
    def smallest_share(self) -> int:
        return 2 if self.separate_merge_launch else 2 * self.item_cost

    @property
    def split_rows(self) -> int:
        """With batch invariance only requests of this many rows or fewer are split, which bounds the scratch."""
        return max(8, self.shape.group * self.shape.beam_width)

    @property
    def partial_rows(self) -> int:
        return min(self.rows, self.split_rows) if self.shape.batch_invariant else self.rows

    @property
    def packs_partials(self) -> bool:
        """Whether partial results are stored as scaled float16."""
        return False

    @property
    def partial_bytes(self) -> int:
        row_bytes = (2 if self.packs_partials else 4) * self.shape.value_size + 16
        return self.partial_rows * row_bytes + self.segment_bytes * self.separate_merge_launch

    @property
    def most_splits(self) -> int:
        return max(2, min(16, 544 * KIB // self.partial_bytes))

    @property
    def merge_vectors(self) -> int:
        return max(1, min(8, self.partial_rows * self.shape.value_size // (4 * 32 * self.warps)))

    @property
    def merged_at_once(self) -> int:
        """A merging thread loads this many partial results at once, into the registers that the accumulators left."""
        spare = min(17 * 10, REGISTERS_PER_SM // (self.threads * self.blocks_per_sm) - 64)
        return max(2, spare // (4 * self.merge_vectors + 2))
