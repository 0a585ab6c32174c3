"""The kernels that a server's layers launch."""

from dataclasses import dataclass, replace
from typing import Any

from xqajit.jit.spec import Spec
from xqajit.ops.append import AppendMlaSpec, AppendSpec
from xqajit.ops.attention.sharing import SharingSpec, two_fit
from xqajit.ops.attention.spec import MOST_QUERIES
from xqajit.ops.decode import DecodeSpec
from xqajit.ops.indexer import AppendIndexSpec, IndexScoresSpec, TopSlotsSpec
from xqajit.ops.mla import MlaSpec
from xqajit.ops.prefixes import FindPrefixesSpec
from xqajit.ops.sparse import SparseMlaSpec
from xqajit.ops.variant.variant import Variant

ANY_COUNT = MOST_QUERIES  # as max_q_len, for steps that are never all decodes and so need no tight bound
# A query at position q is the step's row q + offsets[b + 1] - lens[b].
IMAGE_SPANS = Variant(mask=lambda b, h, q, k, ahead, offsets, lens: k <= q + ahead[q + offsets[b + 1] - lens[b]])


@dataclass(frozen=True)
class Kernels:
    """Lists the specs that each kind of layer launches, for a model of this type."""

    dtype: Any
    batch_invariant: bool
    image_spans: bool = False
    prefixes: bool = False
    draft_mask: bool = False
    fp8_queries: bool = False  # over an e4m3 cache

    def paged(self, heads: int, kv_heads: int, size: int, v_size: int, kv_dtype: Any, page_size: int) -> list[Spec]:
        options: dict[str, Any] = {"v_size": v_size, "out_dtype": self.dtype, "batch_invariant": self.batch_invariant}
        spec = DecodeSpec(size, heads, kv_heads, self._q_dtype, kv_dtype, page_size, **options)
        tiles = spec.row_tile_variants()[::-1]
        if self.image_spans:
            tiles += replace(spec, variant=IMAGE_SPANS, variant_args="int32[1] " * 3).row_tile_variants()[::-1]
        return [*tiles, *self._trees(spec), *self._sharing(spec), AppendSpec(size, self.dtype, kv_dtype, v_size=v_size)]

    def packed(self, heads: int, kv_heads: int, size: int, v_size: int) -> list[Spec]:
        keys: dict[str, Any] = {"page_size": None, "packed_keys": True, "v_size": v_size, "max_q_len": ANY_COUNT}
        return [DecodeSpec(size, heads, kv_heads, self.dtype, batch_invariant=self.batch_invariant, **keys)]

    def latent(self, heads: int, size: int, v_size: int, kv_dtype: Any, page_size: int) -> list[Spec]:
        spec = MlaSpec(heads, size, v_size, self._q_dtype, kv_dtype, page_size, batch_invariant=self.batch_invariant)
        tiles = spec.row_tile_variants()[::-1]
        return [*tiles, *self._trees(spec), *self._sharing(spec), AppendMlaSpec(self.dtype, kv_dtype)]

    def sparse_latent(self, heads: int, size: int, v_size: int, kv_dtype: Any, page_size: int) -> list[Spec]:
        shape = heads, size, v_size, self._q_dtype, kv_dtype, page_size
        return [SparseMlaSpec(*shape, batch_invariant=self.batch_invariant), AppendMlaSpec(self.dtype, kv_dtype)]

    def indexer(self, heads: int, size: int, page_size: int) -> list[Spec]:
        """A server's indexer has e4m3 queries and a packed e4m3 cache."""
        scores = IndexScoresSpec(heads, size, "float8_e4m3", page_size=page_size)
        return [scores, TopSlotsSpec(), AppendIndexSpec(size, self.dtype, "float8_e4m3")]

    @property
    def _q_dtype(self) -> Any:
        return "float8_e4m3" if self.fp8_queries else self.dtype

    def _trees(self, spec: DecodeSpec | MlaSpec) -> list[Spec]:
        return [*replace(spec, draft_mask=True).row_tile_variants()[::-1]] if self.draft_mask else []

    def _sharing(self, spec: SharingSpec) -> list[Spec]:
        shape = spec.shape()
        if not self.prefixes or self.batch_invariant or not two_fit(shape.group, shape.value_size):
            return []
        return [*replace(spec, prefixes=True).row_tile_variants()[::-1], FindPrefixesSpec()]
