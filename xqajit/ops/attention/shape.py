"""What the attention templates are told about a spec."""

from dataclasses import dataclass

from xqajit import dtypes

ROW_TILES = (8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Tuning:
    """The planner's choices that a spec overrides."""

    tile_tokens: int | None = None
    stages: int | None = None
    warps: int | None = None
    blocks_per_sm: int | None = None


@dataclass(frozen=True)
class AttentionShape:
    op: str
    key_size: int
    value_size: int
    kv_heads: int
    group: int  # query heads for each KV head
    q_dtype: str
    kv_dtype: str
    out_dtype: str
    page_size: int | None
    row_tile: int
    any_row_count: bool  # a request may have more rows than the tile
    family: str
    tuning: Tuning
    beam_width: int = 1
    rope_style: str = "none"
    append: bool = False
    draft_mask: bool = False
    skip_softmax: bool = False
    batch_invariant: bool = False
    values_in_keys: bool = False  # MLA
    dense: bool = False  # SDPA: one length for all, known on the host
    mask_dtype: str | None = None

    @property
    def quantized(self) -> bool:
        return self.kv_dtype in dtypes.QUANTIZED

    @property
    def kv_itemsize(self) -> int:
        return dtypes.itemsize(self.kv_dtype)

    @property
    def rescales_queries(self) -> bool:
        return self.quantized and self.q_dtype == "bfloat16"

    @property
    def is_decode(self) -> bool:
        return not self.values_in_keys and not self.dense
