"""A ragged batch's requests go to the row tile that suits their number of queries, in up to three launches."""

from dataclasses import dataclass, replace
from functools import lru_cache

from xqajit.jit.arch import Arch
from xqajit.ops.attention.plan import plan, tiling_of
from xqajit.ops.attention.sharing import SharingSpec
from xqajit.ops.attention.spec import MOST_QUERIES, SHORT_QUERIES, AttentionSpec
from xqajit.runtime.counts import minimum

_MOST_TIERS = 3
_NARROWEST_ROWS = 16  # A decode costs little more there than in 8 rows.


@dataclass(frozen=True)
class Tier:
    spec: AttentionSpec
    counts: tuple[int, int]  # These are the fewest and the most queries of its requests.


@lru_cache(maxsize=4096)
def narrower_specs(spec: AttentionSpec, arch: Arch) -> tuple[AttentionSpec, ...]:
    """Gives the specs of narrower row tiles, the narrowest first. A tuned plan is for one tile, so they have none."""
    spec = spec.untuned()
    own, found = spec.shape(), dict[int, AttentionSpec]()
    for variant in spec.row_tile_variants():
        rows = variant.shape().row_tile
        # A family may have no layout for so few rows, or run the widest tile as several of these.
        if _NARROWEST_ROWS <= rows < own.row_tile and _rows(variant, arch) < _rows(spec, arch):
            found[_rows(variant, arch)] = variant
    return tuple(found.values())[: _MOST_TIERS - 1]


def companions(spec: AttentionSpec, arch: Arch) -> tuple[AttentionSpec, ...]:
    """A tuned plan names its family, but the calls that take it leave their narrower kernels to the planner."""
    callers = [spec] if spec == spec.untuned() else [spec, replace(spec, family="auto")]
    passes = [
        each.for_prefix_pass() for each in callers if isinstance(each, SharingSpec) and each.shape().joins_prefixes
    ]
    return tuple(dict.fromkeys([*(each for caller in callers for each in narrower_specs(caller, arch)), *passes]))


def tiers_of(spec: AttentionSpec, arch: Arch, most: int) -> list[Tier]:
    """Gives tiers that together serve every query count from 1 to `most`."""
    shape = spec.shape()
    limits = [(each, each.shape().row_tile // shape.group) for each in narrower_specs(spec, arch)]
    if shape.any_row_count and len(limits) <= shape.values_in_keys:  # MLA's drafts outgrow its narrow kernel.
        limits.append((spec, SHORT_QUERIES))  # Each launch then picks the schedule that suits it.
    tiers, lowest = [], 1
    for each, highest in (*limits, (spec, MOST_QUERIES)):
        if lowest <= highest and lowest <= most:
            tiers.append(Tier(each, (lowest, minimum(highest, most))))
        lowest = highest + 1
    return tiers


def _rows(spec: AttentionSpec, arch: Arch) -> int:
    return tiling_of(plan(spec, arch)).rows
