from dataclasses import dataclass, replace
from typing import ClassVar, Self

from xqajit.errors import SpecError
from xqajit.ops.attention.shape import SLOTS, AttentionShape, row_tile_for
from xqajit.ops.attention.spec import AttentionSpec
from xqajit.ops.cache_formats import FORMATS
from xqajit.ops.checks import INT_MAX
from xqajit.ops.kv_spec import KeysAndValuesSpec
from xqajit.ops.mla.spec import LatentSpec


class _ListForEachToken(AttentionSpec):
    def row_tile_variants(self) -> list[Self]:
        return [self]

    def _check_page_size(self) -> None:
        """Each token is looked up by itself, so no run of tokens has to stay within a page."""
        self._integer("page_size", 1, INT_MAX)

    def _check_common(self) -> None:
        super()._check_common()
        self._flag("batch_invariant")
        if self.max_q_len != 1:
            raise SpecError(
                f"max_q_len={self.max_q_len} must be 1 for {self.op}, whose kernel serves any number of tokens"
            )


@dataclass(frozen=True)
class SparseSpec(_ListForEachToken, KeysAndValuesSpec):
    """The kernel of `sparse_attention`. The number of slots is a run-time value."""

    op: ClassVar[str] = "sparse_attention"

    head_size: int
    num_q_heads: int
    num_kv_heads: int
    dtype: str = "bfloat16"
    kv_dtype: str | None = None  # None is dtype
    page_size: int = 16
    v_size: int | None = None  # None is head_size
    batch_invariant: bool = False

    def __post_init__(self) -> None:
        self._check_cache()
        self._check_heads()
        self._check_page_size()
        self._check_common()

    def shape(self) -> AttentionShape:
        group, v_size = self.num_q_heads // self.num_kv_heads, self.v_size or self.head_size
        return AttentionShape(
            op=self.op,
            key_size=self.head_size,
            value_size=v_size,
            kv_heads=self.num_kv_heads,
            group=group,
            q_dtype=self.dtype,
            out_dtype=self.dtype,
            cache=FORMATS[self.kv_dtype or self.dtype],
            tokens=SLOTS,
            page_size=self.page_size,
            row_tile=row_tile_for(group, v_size),
            family=self.family,
            tuning=self._tuning(),
            sinks=True,
            batch_invariant=self.batch_invariant,
        )


@dataclass(frozen=True)
class SparseMlaSpec(_ListForEachToken, LatentSpec):
    """The kernel of `sparse_mla`. The number of slots is a run-time value."""

    op: ClassVar[str] = "sparse_mla"

    batch_invariant: bool = False

    def shape(self) -> AttentionShape:
        return replace(self._shape(SLOTS), sinks=True, batch_invariant=self.batch_invariant)
