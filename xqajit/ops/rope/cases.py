from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from xqajit import dtypes
from xqajit.ops.cases import TOLERANCE, Case, relative_error
from xqajit.ops.rope import reference
from xqajit.ops.rope.frequencies import Rope
from xqajit.ops.rope.spec import RopeSpec
from xqajit.ops.rope.tables import RopeTables
from xqajit.ops.samples import normal

_YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 4096}


def over_axes(rope: Rope, positions: np.ndarray, mrope: bool) -> tuple[Rope, np.ndarray]:
    """Gives the rope and the positions three axes that differ, for an M-RoPE kernel."""
    if not mrope:
        return rope, positions
    axes = np.random.default_rng(0).permutation(rope.rotary_dim // 2) % 3
    return replace(rope, axes=axes.tolist()), np.stack([positions, positions // 3 + 1, positions + 77])


def random_tables(rope: Rope, positions: int, dtype: str) -> RopeTables:
    """Returns tables of the rope's size and style. Their angles follow no rule, so no kernel can compute them."""
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (positions, rope.rotary_dim // 2))
    return RopeTables(
        np.cos(angles).astype(dtypes.NUMPY[dtype]), np.sin(angles).astype(dtypes.NUMPY[dtype]), rope.style
    )


def _suiting(spec: RopeSpec, rope: Rope, positions: np.ndarray) -> tuple[Rope | RopeTables, np.ndarray]:
    if spec.rope_tables:
        return random_tables(rope, 97, spec.dtype), positions % 97
    return over_axes(rope, positions, spec.mrope)


def cases(spec: RopeSpec) -> Iterator[Case]:
    size, style = spec.head_size, spec.rope_style
    positions = np.array([0, 1, 2049, 131_071, 10_000_000])
    yield _case("whole heads", spec, Rope(size, 5e5, style), positions, heads=6)
    yield _case("half of each head, scaled", spec, Rope(size // 2, 1e4, style, _YARN), positions.astype(np.int32))
    yield _case("three pairs, unaligned", spec, Rope(6, style=style), positions, aligned=False)


def qkv_cases(spec: RopeSpec) -> Iterator[Case]:
    rope, positions = _suiting(spec, Rope(spec.head_size, 5e5, spec.rope_style), np.array([0, 2049, 10_000_000]))
    qkv = normal(np.random.default_rng(0), (len(positions), 9, spec.head_size), spec.dtype)
    want = np.concatenate([reference.rotate(qkv[:, :7], positions, rope), qkv[:, 7:].astype(np.float64)], 1)
    yield Case(
        "five and two heads",
        {"qkv": qkv, "positions": positions, "rope": rope, "num_q_heads": 5, "num_kv_heads": 2},
        lambda parts, _: relative_error(np.concatenate(parts, 1), want),
        TOLERANCE[spec.dtype],
        2 * qkv.nbytes + positions.nbytes,
    )


def _case(name: str, spec: RopeSpec, plain: Rope, positions: np.ndarray, heads: int = 3, aligned: bool = True) -> Case:
    x = normal(np.random.default_rng(0), (len(positions), heads, spec.head_size), spec.dtype, aligned=aligned)
    rope, positions = _suiting(spec, plain, positions)
    return Case(
        name,
        {"x": x, "positions": positions, "rope": rope},
        lambda y, _: relative_error(y, reference.rotate(x, positions, rope)),
        TOLERANCE[spec.dtype],
        2 * x.nbytes + positions.nbytes,
    )
