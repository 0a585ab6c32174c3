"""Defines what the planner asks of a kernel family."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from xqajit.jit.arch import Arch
from xqajit.ops.attention.features import FEATURE_NAMES, Feature, features_of
from xqajit.ops.attention.shape import AttentionShape
from xqajit.ops.attention.tiling import Tiling


class Family(ABC):
    name: ClassVar[str]  # This also names its folder in templates/attention.
    chips: ClassVar[str]  # Error messages name these.
    features: ClassVar[frozenset[Feature]]  # It serves the features of these blocks, and refuses any other.
    extra_stages: ClassVar[int] = 0  # It needs these beyond the stages that keep the loads in flight.

    def obstacle(self, shape: AttentionShape, arch: Arch) -> str | None:
        if not self.runs_on(arch):
            return f"{self.name} exists on {self.chips} alone, not on {arch}"
        lacking = sorted(FEATURE_NAMES[feature] for feature in features_of(shape) - self.features)
        return f"{self.name} does not serve {' or '.join(lacking)}" if lacking else None

    @abstractmethod
    def runs_on(self, arch: Arch) -> bool: ...

    @abstractmethod
    def advantage(self, shape: AttentionShape) -> str | None:
        """Says why `auto` should take this family before the later ones, or gives None."""

    @abstractmethod
    def tilings(self, shape: AttentionShape) -> Iterable[Tiling]:
        """Gives the tilings that fit a thread's registers, the best first."""

    def improvements(self, _fitted: Tiling) -> Iterable[Tiling]:
        """Gives the tilings that are better than this one, now that its blocks and stages are known."""
        return ()

    def useful_blocks(self, _tiling: Tiling, _arch: Arch) -> int:
        """The planner gives an SM this many blocks of the tiling, where they fit."""
        return 2

    @abstractmethod
    def most_blocks(self, tiling: Tiling) -> int:
        """An SM's registers hold this many blocks of the tiling."""
