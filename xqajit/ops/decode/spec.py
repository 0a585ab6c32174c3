from dataclasses import dataclass
from typing import ClassVar

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.ops.attention.shape import BEAMS, PAGED, AttentionShape, row_tile_for
from xqajit.ops.attention.sharing import SharingSpec
from xqajit.ops.cache_formats import FORMATS
from xqajit.ops.kv_spec import KeysAndValuesSpec
from xqajit.ops.rope.frequencies import STYLES
from xqajit.ops.rope.spec import require_rotation
from xqajit.ops.variant.variant import TypedVariant, Variant


def halves_beside(dtype: str) -> tuple[str, ...]:
    """Returns the 16-bit types that results and new tokens may have beside a q of this type, the default first."""
    return (dtypes.in_16_bits(dtype), "float16") if dtype in dtypes.FP8 else (dtype,)


@dataclass(frozen=True)
class DecodeSpec(SharingSpec, KeysAndValuesSpec):
    """The kernels of `decode_attention`: all that a call's arguments decide about the code.

    `max_q_len` is the most query tokens of a sequence, and `rope_style` "none", "neox" or "gptj". The flags say which
    of the function's features the calls use. `tile_tokens`, `stages`, `warps` and `blocks_per_sm` override the planner.
    `dtype` is q's type. Beside an fp8 q, `out_dtype` and `new_dtype`, the type of `k_new`, are bfloat16 by default.
    """

    op: ClassVar[str] = "decode"

    head_size: int
    num_q_heads: int
    num_kv_heads: int
    dtype: str = "bfloat16"
    kv_dtype: str | None = None  # None is dtype
    page_size: int | None = 16  # None is a contiguous cache
    beam_width: int = 1
    rope_style: str = "none"  # any other implies fused_append
    fused_append: bool = False
    draft_mask: bool = False
    skip_softmax: bool = False
    batch_invariant: bool = False
    out_dtype: str | None = None  # None is dtype, or bfloat16 for an fp8 q
    v_size: int | None = None  # None is head_size
    packed_keys: bool = False  # kv_offsets; it has no page_size
    variant: Variant | None = None  # or its text
    variant_args: str = ""  # their types, such as "float32[2] float"
    mrope: bool = False  # the positions have three axes
    new_dtype: str | None = None  # of k_new and v_new; None is as for out_dtype
    rope_tables: bool = False  # `rope` is a RopeTables

    def __post_init__(self) -> None:
        self._check_cache(dtypes.QUERIES)
        self._check_heads()
        self._check_types()
        self._flag("packed_keys")
        if self.packed_keys and self.page_size is not None:
            raise SpecError(f"packed_keys cannot go with page_size={self.page_size}; packed keys have page_size=None")
        if self.page_size is not None:
            self._check_page_size()
        self._integer("beam_width", 1, 16)
        self._choice("rope_style", ("none", *STYLES))
        for name in ("fused_append", "draft_mask", "skip_softmax", "batch_invariant", "mrope", "rope_tables"):
            self._flag(name)
        require_rotation(self.mrope, self.rope_style, self.rope_tables)
        self._set("fused_append", self.fused_append or self.rope_style != "none")
        self._set("new_dtype", self.new_dtype if self.fused_append else None)
        self._check_variant(self.variant, self.variant_args)
        self._check_common()
        self._check_sharing()
        if self.beam_width > 1 and (self.max_q_len > 1 or self.draft_mask):
            culprit = "draft_mask" if self.draft_mask else f"max_q_len={self.max_q_len}"
            raise SpecError(f"beam_width={self.beam_width} cannot go with {culprit}: a beam has one query token")

    def _check_types(self) -> None:
        if self.dtype in dtypes.FP8 and self.kv_dtype != self.dtype:
            raise SpecError(f"dtype={self.dtype!r} needs a cache of that type, not kv_dtype={self.kv_dtype!r}")
        halves = halves_beside(self.dtype)
        for name, allowed in ("out_dtype", (*halves, *dtypes.FP8)), ("new_dtype", halves):
            self._dtype(name, allowed, halves[0])
            if getattr(self, name) == halves[0]:
                self._set(name, None)

    def row_tile_variants(self) -> list["DecodeSpec"]:
        return [self] if self.beam_width > 1 else super().row_tile_variants()

    def shape(self) -> AttentionShape:
        group, v_size = self.num_q_heads // self.num_kv_heads, self.v_size or self.head_size
        half = dtypes.in_16_bits(self.dtype)
        shape = AttentionShape(
            op=self.op,
            key_size=self.head_size,
            value_size=v_size,
            kv_heads=self.num_kv_heads,
            group=group,
            q_dtype=self.dtype,
            out_dtype=self.out_dtype or half,
            cache=FORMATS[self.kv_dtype or self.dtype],
            tokens=BEAMS if self.beam_width > 1 else PAGED,
            page_size=self.page_size,
            row_tile=row_tile_for(group * self.beam_width * self.max_q_len, v_size, self.batch_invariant),
            family=self.family,
            tuning=self._tuning(),
            beam_width=self.beam_width,
            takes_beams=True,
            packed_keys=self.packed_keys,
            lookahead=True,
            sinks=True,
            softcap=True,
            variant=TypedVariant.of(self.variant, self.variant_args),
            alibi=True,
            rope_style=self.rope_style,
            mrope=self.mrope,
            rope_tables=self.rope_tables,
            new_dtype=(self.new_dtype or half) if self.fused_append else None,
            draft_mask=self.draft_mask,
            skip_softmax=self.skip_softmax,
            batch_invariant=self.batch_invariant,
        )
        return self._sharing(shape)
