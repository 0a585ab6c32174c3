from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.ops.attention.shape import DENSE, AttentionShape, Tuning, row_tile_for
from xqajit.ops.attention.spec import AttentionSpec
from xqajit.ops.cache_formats import plain
from xqajit.ops.variant.variant import TypedVariant, Variant


@dataclass(frozen=True)
class SdpaSpec(AttentionSpec):
    """The kernel of `sdpa`. `mask` is "none", "boolean", "added" (in q's type) or "added_float32"."""

    op: ClassVar[str] = "sdpa"
    families: ClassVar[tuple[str, ...]] = (*AttentionSpec.families, "scalar")

    head_size: int
    num_q_heads: int
    num_kv_heads: int
    v_size: int | None = None  # None is head_size
    dtype: str = "bfloat16"
    mask: str = "none"
    variant: Variant | None = None  # or its text
    variant_args: str = ""  # their types, such as "float32[2] float"

    def __post_init__(self) -> None:
        self._integer("head_size", 1, 512)
        self._check_heads()
        if self.v_size is not None:
            self._integer("v_size", 1, 512)
        self._set("v_size", None if self.v_size == self.head_size else self.v_size)
        self._dtype("dtype", dtypes.FLOATS)
        self._choice("mask", ("none", "boolean", "added", "added_float32"))
        self._set("mask", "added" if (self.mask, self.dtype) == ("added_float32", "float32") else self.mask)
        self._check_variant(self.variant, self.variant_args)
        self._check_common()
        if self.family not in ("auto", "scalar") and self.why_scalar:
            raise SpecError(f"family={self.family!r} cannot serve this spec: {self.why_scalar}")
        if self.why_scalar and self.shape().tuning != Tuning():
            raise SpecError("tile_tokens, stages, warps and blocks_per_sm do not apply to the scalar family")
        if self.why_scalar:
            self._set("max_q_len", 1)  # it has one row tile

    @property
    def why_scalar(self) -> str | None:
        """Returns what keeps this spec off the tensor cores, if anything."""
        if self.dtype == "float32":
            return "tensor cores would round float32"
        if self.head_size % 8 or (self.v_size or 0) % 8:
            return "tensor cores are fed 16 bytes at a time, and a head is no multiple of that"
        return "the spec asks for it" if self.family == "scalar" else None

    def tuning_key(self) -> Hashable:
        """The scalar kernel is no plan for the others: it serves the layouts that they cannot."""
        return self if self.why_scalar else super().tuning_key()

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
            cache=plain(self.dtype),
            tokens=DENSE,
            page_size=None,
            row_tile=row_tile_for(group * self.max_q_len, v_size),
            family=self.family,
            tuning=self._tuning(),
            sinks=True,
            softcap=True,
            variant=TypedVariant.of(self.variant, self.variant_args),
            mask_dtype={"none": None, "boolean": "bool", "added": self.dtype, "added_float32": "float32"}[self.mask],
        )
