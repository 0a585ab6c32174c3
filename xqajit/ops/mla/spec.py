from dataclasses import dataclass, replace
from typing import ClassVar

from xqajit import dtypes
from xqajit.ops.attention.shape import PAGED, AttentionShape, TokenSource, row_tile_for
from xqajit.ops.attention.sharing import SharingSpec
from xqajit.ops.attention.spec import MOST_Q_HEADS, AttentionSpec
from xqajit.ops.cache_formats import FORMATS, RECORDS


@dataclass(frozen=True)
class LatentSpec(AttentionSpec):
    """All heads share one key, and a value is its key's first elements."""

    num_q_heads: int
    head_size: int = 576
    v_size: int = 512
    dtype: str = "bfloat16"
    kv_dtype: str | None = None  # None is dtype
    page_size: int = 16

    def __post_init__(self) -> None:
        self._integer("num_q_heads", 1, MOST_Q_HEADS)
        self._integer("head_size", 8, 576, multiple_of=8)
        self._integer("v_size", 8, min(self.head_size, 512), multiple_of=8)
        self._dtype("dtype", dtypes.QUERIES)
        self._dtype("kv_dtype", (self.out_dtype, *dtypes.QUANTIZED, RECORDS), self.dtype)
        FORMATS[self.kv_dtype or self.dtype].check_head("head_size", self.head_size)
        self._check_page_size()
        self._check_common()

    @property
    def out_dtype(self) -> str:
        return dtypes.in_16_bits(self.dtype)

    def _shape(self, tokens: TokenSource, batch_invariant: bool = False) -> AttentionShape:
        return AttentionShape(
            op=self.op,
            key_size=self.head_size,
            value_size=self.v_size,
            kv_heads=1,
            group=self.num_q_heads,
            q_dtype=self.dtype,
            out_dtype=self.out_dtype,
            cache=FORMATS[self.kv_dtype or self.dtype].for_model(self.out_dtype),
            tokens=tokens,
            page_size=self.page_size,
            row_tile=row_tile_for(self.num_q_heads * self.max_q_len, self.v_size, batch_invariant),
            family=self.family,
            tuning=self._tuning(),
            values_in_keys=True,
            batch_invariant=batch_invariant,
        )


@dataclass(frozen=True)
class MlaSpec(LatentSpec, SharingSpec):
    """The kernels of `mla_decode`. The fields mean what they do in `DecodeSpec`.

    `lookahead` and `softcap` say that the calls pass those arguments.
    """

    op: ClassVar[str] = "mla"

    draft_mask: bool = False
    batch_invariant: bool = False
    lookahead: bool = False
    softcap: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("draft_mask", "batch_invariant", "lookahead", "softcap"):
            self._flag(name)
        self._check_sharing()

    def shape(self) -> AttentionShape:
        shape = self._shape(PAGED, self.batch_invariant)
        return self._sharing(replace(shape, draft_mask=self.draft_mask, lookahead=self.lookahead, softcap=self.softcap))
