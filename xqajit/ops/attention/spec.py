"""The specs of the attention ops have this base in common."""

from collections.abc import Hashable
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

from xqajit.errors import SpecError
from xqajit.ops.attention.families import FAMILIES
from xqajit.ops.attention.shape import ROW_TILES, AttentionShape, Tuning
from xqajit.ops.pages import PagedSpec
from xqajit.ops.variant.variant import checked_fields

MOST_QUERIES = 2**24
SHORT_QUERIES = 16  # The row tiles of so few tokens see almost the same keys.
MOST_KV_HEADS, MOST_Q_HEADS = 256, 4096
_TUNING_LIMITS = {"tile_tokens": (16, 128), "stages": (2, 8), "warps": (2, 8), "blocks_per_sm": (1, 4)}


@dataclass(frozen=True, kw_only=True)
class AttentionSpec(PagedSpec):
    families: ClassVar[tuple[str, ...]] = ("auto", *sorted(FAMILIES))

    max_q_len: int = 1  # It selects the row tile, and nothing else.
    family: str = "auto"
    # These fields are for tuning. None leaves the choice to the planner.
    tile_tokens: int | None = None
    stages: int | None = None
    warps: int | None = None
    blocks_per_sm: int | None = None

    def shape(self) -> AttentionShape:
        raise NotImplementedError

    @property
    def case_queries(self) -> int:
        """A test case has at most this many queries: enough for three row tiles, every tier and three mask words."""
        shape = self.shape()
        return min(
            self.max_q_len, max(2 * shape.row_tile // shape.group, 64 if shape.draft_mask else SHORT_QUERIES) + 1
        )

    def row_tile_variants(self) -> list[Self]:
        """Gives one spec for each row tile. Together they serve any number of queries."""
        group, variants = self.shape().group, dict[AttentionShape, Self]()
        for filled in (0, *ROW_TILES[:-1]):
            variant = replace(self, max_q_len=filled // group + 1)  # This count first overflows that tile.
            variants.setdefault(variant.shape(), variant)
        return list(variants.values())

    def row_tiles_up_to(self, max_q_len: int | None) -> list[Self]:
        """Leaves out the variants for more queries than that."""
        widest = MOST_QUERIES if max_q_len is None else replace(self, max_q_len=max_q_len).max_q_len
        return [variant for variant in self.row_tile_variants() if variant.max_q_len <= widest]

    def for_queries(self, most: int) -> Self:
        """The variant whose row tile suits `most` queries of a sequence.

        A spec for each count would be rendered and kept for each, though a few kernels serve them all.
        """
        if most > MOST_QUERIES:
            raise SpecError(f"max_q_len={most} must be an integer from 1 to {MOST_QUERIES}")
        narrowest, *wider = self.row_tile_variants()
        return next((variant for variant in reversed(wider) if most >= variant.max_q_len), narrowest)

    def differences(self, wanted: Any) -> list[str]:
        free = {*_TUNING_LIMITS}
        if wanted.family == "auto":
            free.add("family")
        if self.shape().row_tile >= wanted.shape().row_tile:
            free.add("max_q_len")
        return [name for name in super().differences(wanted) if name not in free]

    def tuning(self) -> dict[str, Any]:
        return {name: value for name, value in self.chosen_fields().items() if name in ("family", *_TUNING_LIMITS)}

    def untuned(self) -> Self:
        """Gives the same spec with its tiling left to the planner."""
        return replace(self, **asdict(Tuning()))

    def tuning_key(self) -> Hashable:
        return replace(self.shape(), family="auto", tuning=Tuning())

    def tuned_by(self, entry: Any) -> Self:
        free = self.tuning() in ({}, {"family": entry.family})
        return replace(self, **entry.tuning()) if free else self

    def _check_common(self) -> None:
        self._integer("max_q_len", 1, MOST_QUERIES)
        self._choice("family", self.families)
        for name, limits in _TUNING_LIMITS.items():
            if getattr(self, name) is not None:
                self._integer(name, *limits)

    def _check_variant(self, variant: object, variant_args: object) -> None:
        for name, value in zip(("variant", "variant_args"), checked_fields(variant, variant_args), strict=True):
            self._set(name, value)

    def _check_heads(self) -> None:
        self._integer("num_q_heads", 1, MOST_Q_HEADS)
        self._integer("num_kv_heads", 1, MOST_KV_HEADS)
        q_heads, kv_heads = (getattr(self, name) for name in ("num_q_heads", "num_kv_heads"))
        if q_heads % kv_heads:
            raise SpecError(f"num_kv_heads={kv_heads} must divide num_q_heads={q_heads}")

    def _tuning(self) -> Tuning:
        return Tuning(self.tile_tokens, self.stages, self.warps, self.blocks_per_sm)
