from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from xqajit import dtypes
from xqajit.jit.arch import Arch
from xqajit.jit.spec import Spec
from xqajit.runtime.params import Block

PARTS = ("tokens", "chunks", "scan")
TUNING_FIELDS = ("family", "chunk_tokens", "stages")
LARGEST_SIZE = 256


@dataclass(frozen=True)
class Shape:
    """A recurrence in the terms that all of them share. Its state is `[key_size, value_size]` for each head."""

    name: str
    gates: str  # the template that turns the op's arguments into decays and strengths
    gate_blocks: tuple[type[Block], ...]
    key_size: int
    value_size: int
    dtype: str
    by_channel: bool = False  # each key channel has its own decay, and otherwise each head
    delta: bool = False  # a token stores what the state lacks of its value, and not the value itself
    bonus: bool = False  # a token reads the state before its own update, and its own value through RWKV6's u
    shares_values: bool = False  # the heads that share k share v too, and otherwise q
    skips: bool = False  # a token's value also goes straight to its output, times a number for each head


@dataclass(frozen=True)
class RecurrentSpec(Spec):
    """With 16-bit tokens a spec stands for three kernels, which `part` tells apart."""

    families: ClassVar[tuple[str, ...]] = ("auto", "wgmma", "mma")
    part: str = field(default="tokens", kw_only=True)
    # For tuning. "auto" or None leaves the choice to the planner.
    family: str = field(default="auto", kw_only=True)
    chunk_tokens: int | None = field(default=None, kw_only=True)
    stages: int | None = field(default=None, kw_only=True)

    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def has_chunks(self) -> bool:
        """Tensor cores would round float32 tokens."""
        return self.shape().dtype in dtypes.HALVES

    def differences(self, wanted: Any) -> list[str]:
        return [name for name in super().differences(wanted) if name not in ("part", *TUNING_FIELDS)]

    def tuning(self) -> dict[str, Any]:
        return {name: value for name, value in self.chosen_fields().items() if name in TUNING_FIELDS}

    def tuning_key(self) -> Hashable:
        return self.shape()

    def tuned_by(self, entry: Any) -> Self:
        return replace(self, **entry.tuning()) if self.tuning() in ({}, {"family": entry.family}) else self

    def _check_family_fields(self) -> None:
        self._dtype("dtype", dtypes.FLOATS)
        self._choice("part", PARTS if self.has_chunks else PARTS[:1])
        self._choice("family", self.families)
        if self.chunk_tokens is not None:
            self._integer("chunk_tokens", 16, 64, multiple_of=16)
        if self.stages is not None:
            self._integer("stages", 2, 4)


def companions(spec: RecurrentSpec, _arch: Arch) -> list[RecurrentSpec]:
    return [replace(spec, part=part) for part in PARTS if spec.has_chunks and part != spec.part]
