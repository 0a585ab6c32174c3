"""The host's side of templates/common/head_groups.cuh, which `apply_rope`, `rope_qkv` and `append_kv` share."""

from collections.abc import Sequence

import numpy as np

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.op import Plan
from xqajit.ops import indices, runs
from xqajit.ops.rope.frequencies import Rope
from xqajit.ops.rope.positions import Axes, Positions
from xqajit.ops.rope.tables import RopeTables, Tables
from xqajit.runtime.params import Block, Params, member
from xqajit.runtime.view import View

THREADS = 128
GROUP = 4  # heads that a thread has in flight


class Groups(Block):
    tokens: int = member("u32")
    groups_per_token: int = member("u32")
    wide: bool = member("int")


class Rotation(Block):
    positions: indices.Indices = member(indices.Indices)
    pairs: int = member("int")


class Frequencies(Block):
    attention_factor: float = member("float")
    turns: np.ndarray = member("u64", "most_pairs")


def plan(
    template: str,
    entry: str,
    blocks: Sequence[type[Block]],
    head_size: int,
    dtype: str,
    stored: str,
    rope_style: str,
    mrope: bool,
    rope_tables: bool = False,
) -> Plan:
    params = Params(
        *blocks,
        Groups,
        *([Rotation, Tables if rope_tables else Frequencies] if rope_style != "none" else []),
        *([Axes] if mrope else []),
        most_pairs=head_size // 2,
    )
    runs_per_head = 2 if rope_style == "neox" else 1
    context = {
        "types": {dtype, stored},
        "dtype": dtype,
        "kv_dtype": stored,
        "quantized": stored in dtypes.QUANTIZED,
        "head_size": head_size,
        "rope_style": rope_style,
        "mrope": mrope,
        "rope_tables": rope_tables,
        "group": GROUP,
        "columns": runs.ceil_div(head_size, runs.width(dtype) * runs_per_head),
    }
    choices = {"heads_per_thread": GROUP, "bytes_in_flight_per_thread": GROUP * runs_per_head * runs.RUN_BYTES}
    return Plan(template, entry, params, THREADS, context, choices=choices)


def checked_rope(rope: object, x: View) -> Rope | RopeTables:
    if isinstance(rope, RopeTables):
        Tables.of(rope)
    elif not isinstance(rope, Rope):
        raise InputError(f"rope={rope!r} must be an xqajit.Rope")
    if rope.rotary_dim > x.shape[-1]:
        raise InputError(f"rope has rotary_dim={rope.rotary_dim}, beyond {x.name}'s head size of {x.shape[-1]}")
    return rope


def work(
    plan: Plan, x: View, head_counts: Sequence[int], wide: bool, rope: Rope | RopeTables | None, positions: Positions
) -> tuple[int, list[Block | None]]:
    """Returns the grid and the shared blocks, for tokens like `x`'s that have these numbers of heads of each kind."""
    tokens, groups_per_token = x.shape[0], sum(runs.ceil_div(heads, GROUP) for heads in head_counts)
    rotation: list[Block] = []
    if rope:
        at, pairs = indices.Indices.of(positions.view), rope.rotary_dim // 2
        if isinstance(rope, RopeTables):
            rotation.append(Tables.of(rope))
        else:
            rotation.append(Frequencies(attention_factor=rope.attention_factor, turns=rope.turns))
        rotation.append(Rotation(positions=at, pairs=pairs))
        wide &= (pairs if rope.style == "neox" else 2 * pairs) % runs.width(x.dtype) == 0
    grid = runs.ceil_div(runs.countable(x, tokens * groups_per_token), THREADS // plan.context["columns"])
    return grid, [Groups(tokens=tokens, groups_per_token=groups_per_token, wide=wide), *rotation, positions.axes]
