"""The host's side of templates/common/head_groups.cuh, which `apply_rope`, `rope_qkv` and `append_kv` share."""

from collections.abc import Sequence
from typing import Any

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.op import Plan
from xqajit.ops import indices, runs
from xqajit.ops.rope.frequencies import Rope
from xqajit.runtime.params import Params
from xqajit.runtime.view import View

THREADS = 128
GROUP = 4  # heads that a thread has in flight


def plan(
    template: str, entry: str, declarations: Sequence[str], head_size: int, dtype: str, stored: str, rope_style: str
) -> Plan:
    shared = ["u32 tokens", "u32 groups_per_token", "int wide"]
    if rope_style != "none":
        shared += [*indices.declarations("positions"), "int pairs", "float attention_factor"]
        shared.append(f"u64 turns[{head_size // 2}]")
    runs_per_head = 2 if rope_style == "neox" else 1
    context = {
        "types": {dtype, stored},
        "dtype": dtype,
        "kv_dtype": stored,
        "quantized": stored in dtypes.QUANTIZED,
        "head_size": head_size,
        "rope_style": rope_style,
        "group": GROUP,
        "columns": runs.ceil_div(head_size, runs.width(dtype) * runs_per_head),
    }
    choices = {"heads_per_thread": GROUP, "bytes_in_flight_per_thread": GROUP * runs_per_head * runs.RUN_BYTES}
    return Plan(template, entry, Params(*declarations, *shared), THREADS, context, choices=choices)


def checked_rope(rope: Any, x: View) -> Rope:
    if not isinstance(rope, Rope):
        raise InputError(f"rope={rope!r} must be an xqajit.Rope")
    if rope.rotary_dim > x.shape[-1]:
        raise InputError(f"rope has rotary_dim={rope.rotary_dim}, beyond {x.name}'s head size of {x.shape[-1]}")
    return rope


def work(
    plan: Plan, x: View, head_counts: Sequence[int], wide: bool, rope: Rope | None, positions: Any
) -> tuple[int, dict[str, Any]]:
    """The grid and the shared fields, for tokens like `x`'s that have these numbers of heads of each kind."""
    tokens, groups_per_token = x.shape[0], sum(runs.ceil_div(heads, GROUP) for heads in head_counts)
    values: dict[str, Any] = {"tokens": tokens, "groups_per_token": groups_per_token, "wide": wide}
    if rope:
        pairs = rope.rotary_dim // 2
        values |= indices.fields("positions", indices.checked("positions", positions, tokens))
        values |= {"pairs": pairs, "attention_factor": rope.attention_factor, "turns": rope.turns}
        values["wide"] &= (pairs if rope.style == "neox" else 2 * pairs) % runs.width(x.dtype) == 0
    return runs.ceil_div(runs.countable(x, tokens * groups_per_token), THREADS // plan.context["columns"]), values
