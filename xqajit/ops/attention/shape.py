"""A shape is all that the planner and the attention templates are told about a spec."""

from dataclasses import dataclass

from xqajit import dtypes
from xqajit.ops.cache_formats import RECORD_LATENT, RECORD_ROTARY, CacheFormat
from xqajit.ops.variant.lowering import lower
from xqajit.ops.variant.variant import TypedVariant

ROW_TILES = (8, 16, 32, 64, 128)
MOST_DRAFT_TOKENS = 256


@dataclass(frozen=True)
class TokenSource:
    """A token source says where a tile's tokens come from."""

    name: str  # This names its file in templates/attention/tokens.
    ragged: bool  # It takes q_offsets.
    in_order: bool  # An item's tiles follow each other in one sequence.
    places_queries: bool = True  # A variant gets queries' positions among the keys, and not their indices.
    scattered: bool = False  # Each token is looked up by itself, and may be missing.
    grouped: bool = False  # A request's queries belong to several sequences, and its results stay partial.


PAGED = TokenSource("paged", ragged=True, in_order=True)
BEAMS = TokenSource("beams", ragged=False, in_order=False)
DENSE = TokenSource("dense", ragged=False, in_order=True, places_queries=False)
GROUPS = TokenSource("groups", ragged=True, in_order=True, grouped=True)
SLOTS = TokenSource("slots", ragged=False, in_order=True, scattered=True)


@dataclass(frozen=True)
class Tuning:
    """A spec overrides these choices of the planner."""

    tile_tokens: int | None = None
    stages: int | None = None
    warps: int | None = None
    blocks_per_sm: int | None = None


@dataclass(frozen=True, kw_only=True)
class AttentionShape:
    op: str
    key_size: int
    value_size: int
    kv_heads: int
    group: int  # GQA has this many query heads for each KV head.
    q_dtype: str
    out_dtype: str
    cache: CacheFormat
    tokens: TokenSource
    page_size: int | None
    row_tile: int
    family: str
    tuning: Tuning
    beam_width: int = 1
    takes_beams: bool = False  # The kernel takes beam_indices even at a width of 1.
    packed_keys: bool = False
    lookahead: bool = False
    values_in_keys: bool = False
    sinks: bool = False
    softcap: bool = False
    alibi: bool = False
    rope_style: str = "none"
    mrope: bool = False
    rope_tables: bool = False
    new_dtype: str | None = None  # The kernel takes new tokens of this type.
    draft_mask: bool = False
    mask_dtype: str | None = None
    variant: TypedVariant | None = None
    skip_softmax: bool = False
    batch_invariant: bool = False
    joins_prefixes: bool = False  # A sequence starts behind the tokens that the prefix pass has covered.

    @property
    def append(self) -> bool:
        return self.new_dtype is not None

    @property
    def fp8_output(self) -> bool:
        return self.out_dtype in dtypes.FP8

    @property
    def stores_first(self) -> bool:
        """The kernel can also store the new tokens alone, in a launch before those that attend."""
        return self.append and self.tokens.ragged

    @property
    def natural_logits(self) -> bool:
        """Whether logits are in natural units, which a variant's score needs. Otherwise they are in log2."""
        return bool(self.variant and self.variant.graph.score)

    @property
    def reads_for_each_key(self) -> bool:
        """Whether a mask's entries, or a variant's values, take registers beside each score."""
        return self.mask_dtype is not None or bool(self.variant and lower(self.variant).is_heavy)

    @property
    def has_fp8_operands(self) -> bool:
        """Whether tensor cores can take q and the keys as they are stored, in whole chunks of 16 bytes."""
        is_fp8 = self.q_dtype == self.cache.dtype == "float8_e4m3"
        return is_fp8 and self.rope_style == "none" and self.key_size % 16 == 0

    @property
    def rescales_queries(self) -> bool:
        return self.q_dtype == "bfloat16" and self.cache.operand == "float16"

    @property
    def has_deepseek_latents(self) -> bool:
        """Whether this is MLA with DeepSeek's sizes, with or without a rotary part."""
        rotary = self.key_size - self.value_size
        return self.values_in_keys and self.value_size == RECORD_LATENT and rotary in (0, RECORD_ROTARY)

    @property
    def page_run(self) -> int | None:
        """Gives the longest aligned power of two of tokens that never crosses a page."""
        return 1 if self.tokens.scattered else self.page_size and self.page_size & -self.page_size

    @property
    def has_table_rows(self) -> bool:
        """Each request reads its tokens in order, through one row of a page table."""
        return self.tokens == PAGED and self.page_size is not None

    @property
    def has_small_pages(self) -> bool:
        """Whether a page is shorter than the 8 rows after which a tile's swizzle repeats."""
        return (self.page_run or 8) < 8

    @property
    def has_short_strides(self) -> bool:
        """Whether the cache's strides must fit in 32 bits, which saves time where a tile takes many addresses."""
        return self.tokens.scattered or bool(self.page_size and self.cache.block_size)

    @property
    def any_row_count(self) -> bool:
        """A request may have more rows than the tile."""
        return self.row_tile >= _largest_row_tile(self.value_size, self.batch_invariant)


def row_tile_for(rows: int, value_size: int, batch_invariant: bool = False) -> int:
    """Batch invariance has one row tile for all counts, since another would add in another order."""
    largest = _largest_row_tile(value_size, batch_invariant)
    return largest if batch_invariant else min([tile for tile in ROW_TILES if tile >= rows] + [largest])


def _largest_row_tile(value_size: int, batch_invariant: bool) -> int:
    """Gives the most rows that a block's registers can hold."""
    return 128 if value_size <= 256 and not batch_invariant else 64
