"""Chooses the kernel family and the tiling for a shape."""

from collections.abc import Iterable
from dataclasses import asdict, replace

from xqajit.errors import SpecError
from xqajit.jit.arch import KIB, Arch
from xqajit.ops.attention.families import FAMILIES, Family
from xqajit.ops.attention.shape import AttentionShape
from xqajit.ops.attention.tiling import Tiling

_RING_BYTES = 96 * KIB


def choose_tiling(shape: AttentionShape, arch: Arch) -> tuple[Tiling, str]:
    """Gives the tiling, and the reason for its family."""
    if family := FAMILIES.get(shape.family):
        if obstacle := family.obstacle(shape, arch):
            raise SpecError(f"family={family.name!r} cannot serve this spec: {obstacle}")
        if tiling := _best_fit(shape, arch, family):
            return tiling, "the spec asks for it"
        raise SpecError(_misfit(shape, arch, family))
    obstacles = []
    for family in (family for family in FAMILIES.values() if family.runs_on(arch)):
        if obstacle := family.obstacle(shape, arch):
            obstacles.append(obstacle)
        elif advantage := family.advantage(shape):
            if tiling := _best_fit(shape, arch, family):
                return tiling, "; ".join(obstacles) or advantage
            obstacles.append(_misfit(shape, arch, family))
    raise SpecError("; ".join(obstacles))


def _best_fit(shape: AttentionShape, arch: Arch, family: Family) -> Tiling | None:
    first = _first_fit(shape, arch, family, family.tilings(shape))
    return first and (_first_fit(shape, arch, family, family.improvements(first)) or first)


def _first_fit(shape: AttentionShape, arch: Arch, family: Family, tilings: Iterable[Tiling]) -> Tiling | None:
    """Gives the first tiling that fits, with as many blocks and then stages as are of use."""
    wanted = shape.tuning
    for tiling in tilings:
        if wanted.tile_tokens not in (None, tiling.tile_tokens) or wanted.warps not in (None, tiling.warps):
            continue
        deepest = max(3, min(6, _RING_BYTES // tiling.stage_bytes)) + family.extra_stages
        useful = family.useful_blocks(tiling, arch)
        for blocks in [wanted.blocks_per_sm] if wanted.blocks_per_sm else range(useful, 0, -1):
            for stages in [wanted.stages] if wanted.stages else range(deepest, 1, -1):
                fitted = replace(tiling, stages=stages, blocks_per_sm=blocks, has_fp8_mma=arch.has_fp8_mma)
                if blocks <= family.most_blocks(tiling) and fitted.shared_bytes <= arch.shared_bytes_per_block(blocks):
                    return fitted
    return None


def _misfit(shape: AttentionShape, arch: Arch, family: Family) -> str:
    asked = ", ".join(f"{name}={value}" for name, value in asdict(shape.tuning).items() if value) or "these sizes"
    return f"no {family.name} tiling with {asked} fits the registers and shared memory of {arch}"
