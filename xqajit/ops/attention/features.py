"""Records which kernels have each block, and which blocks are features that a kernel family must list."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from xqajit.ops.attention.shape import AttentionShape
from xqajit.ops.attention.tiling import Tiling
from xqajit.runtime.params import Block

Feature = type[Block]
AnyBlock = TypeVar("AnyBlock", bound=type[Block])

FEATURE_NAMES: dict[Feature, str] = {}  # Error messages use these names.
_FEATURES: dict[Feature, Callable[[AttentionShape], bool]] = {}
_BLOCKS: dict[type[Block], Callable[[Tiling], bool]] = {}


def feature(name: str, when: Callable[[AttentionShape], bool]) -> Callable[[AnyBlock], AnyBlock]:
    """Declares a feature by its block. Only a family that lists the block serves a shape for which `when` holds."""

    def declare(block: AnyBlock) -> AnyBlock:
        FEATURE_NAMES[block], _FEATURES[block] = name, when
        return in_every_family(lambda tiling: when(tiling.shape))(block)

    return declare


def in_every_family(when: Callable[[Tiling], bool]) -> Callable[[AnyBlock], AnyBlock]:
    """Declares a block that is no feature by itself, such as the scheduler's. A kernel has it where `when` holds."""

    def declare(block: AnyBlock) -> AnyBlock:
        _BLOCKS[block] = when
        return block

    return declare


def features_of(shape: AttentionShape) -> frozenset[Feature]:
    return frozenset(block for block, when in _FEATURES.items() if when(shape))


def blocks_of(tiling: Tiling) -> list[type[Block]]:
    """The blocks of a kernel's argument struct. A feature without members is not among them."""
    return [block for block, when in _BLOCKS.items() if when(tiling) and dataclasses.fields(block)]  # type: ignore[arg-type]
