"""Turns an attention spec into its template and context."""

from functools import lru_cache

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.attention.blocks import params_of
from xqajit.ops.attention.planner import choose_tiling
from xqajit.ops.attention.shape import MOST_DRAFT_TOKENS, AttentionShape
from xqajit.ops.attention.spec import AttentionSpec
from xqajit.ops.attention.tiling import Tiling
from xqajit.ops.attention.times import times_of
from xqajit.ops.prefixes.layout import MOST_MEMBER_QUERIES
from xqajit.ops.variant.lowering import lower


def plan(spec: AttentionSpec, arch: Arch) -> Plan:
    return _plan(spec.shape(), arch)


def tiling_of(built: Plan) -> Tiling:
    return built.context["tiling"]


@lru_cache(maxsize=4096)
def _plan(shape: AttentionShape, arch: Arch) -> Plan:
    tiling, why = choose_tiling(shape, arch)
    sizes = [shape.key_size] if shape.values_in_keys else [shape.key_size, shape.value_size]
    context = {
        "shape": shape,
        "tiling": tiling,
        "times": times_of(tiling),
        "types": [shape.q_dtype, *shape.cache.types, shape.out_dtype, shape.new_dtype],
        "variant": shape.variant and lower(shape.variant),
        "copies_whole_lines": not shape.tokens.scattered,  # In a list of slots, a line's rest is another token's.
        "most_drafts": MOST_DRAFT_TOKENS,
        "most_member_queries": MOST_MEMBER_QUERIES,
        "copy_bytes": min(tiling.part_bytes, *map(shape.cache.row_alignment, sizes)),
    }
    shown = ("rows", "tile_tokens", "stages", "warps", "blocks_per_sm", "bytes_in_flight_per_sm")
    return Plan(
        template=f"attention/{tiling.family}/kernel.cu",
        entry=f"xqajit_{shape.op}_{tiling.family}",
        params=params_of(tiling),
        threads=tiling.threads,
        context=context,
        shared_bytes=tiling.shared_bytes,
        choices={"family": tiling.family, "why": why} | {name: getattr(tiling, name) for name in shown},
    )
