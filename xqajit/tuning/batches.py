"""The batches that a kernel is timed on: a few random sequences of its op's cases, repeated until they leave L2."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xqajit.ops.attention.shape import MOST_DRAFT_TOKENS
from xqajit.ops.attention.spec import AttentionSpec
from xqajit.ops.cases import Case
from xqajit.ops.decode.cases import build as decode_case
from xqajit.ops.decode.spec import DecodeSpec
from xqajit.ops.mla.cases import build as mla_case
from xqajit.ops.mla.spec import MlaSpec
from xqajit.ops.recurrent.spec import RecurrentSpec
from xqajit.ops.runs import ceil_div
from xqajit.ops.sdpa.cases import build as sdpa_case
from xqajit.ops.sdpa.spec import SdpaSpec
from xqajit.ops.sparse.cases import build as sparse_case
from xqajit.ops.sparse.spec import SparseMlaSpec, SparseSpec
from xqajit.tuning.candidates import Tunable
from xqajit.tuning.prefills import prefill_arguments

_L2_MULTIPLE, _MOST_TURNS = 8, 512
_MOST_BYTES = 2 << 30  # short sequences leave large pages almost empty
_MOST_STEP_QUERIES = 8  # more are taken for a prefill, where the row tile is the widest
_PREFILL_TOKENS, _MOST_PREFILL_ROWS = 2048, 2**16
_USUAL_SLOTS = 2048
_RECURRENT_HEADS, _FEW_RECURRENT_HEADS = 32, 8  # no spec has them, since one kernel serves any number
_CACHES = ("k_cache", "v_cache", "kv_cache", "k_block_scales", "v_block_scales")
_PER_QUERY = ("q", "out", "k_new", "v_new", "draft_mask")
_PER_SEQUENCE = (*_CACHES, *_PER_QUERY, "k", "v", "seq_lens", "beam_indices", "prompt_lens")


@dataclass(frozen=True)
class Batch:
    name: str
    prefixes: tuple[int, ...]  # each sequence's tokens before its queries
    queries: int  # of each sequence
    alone: bool = False  # it is not repeated within a call, so copies of it take turns


def typical_batches(spec: Tunable) -> list[Batch]:
    """Returns the batches on which a kernel is timed. All of them run the spec's own row tile."""
    if isinstance(spec, RecurrentSpec):
        return [Batch("prefill", (0,) * 4, _PREFILL_TOKENS), Batch("single", (0,), 4 * _PREFILL_TOKENS, alone=True)]
    shape = spec.shape()
    if shape.tokens.scattered:
        return [Batch("many", (_USUAL_SLOTS - 1,) * 2, 1), Batch("single", (_USUAL_SLOTS - 1,), 1, alone=True)]
    count = min(spec.max_q_len, MOST_DRAFT_TOKENS) if shape.draft_mask else spec.max_q_len
    steps = [
        Batch("long", (1500, 4100, 6700), count),
        Batch("short", (90, 330, 640), count),
        Batch("single", (8191,), count, alone=True),
    ]
    if not shape.any_row_count or shape.draft_mask or shape.beam_width > 1:
        return steps
    tokens = max(min(_PREFILL_TOKENS, _MOST_PREFILL_ROWS // (shape.group * shape.kv_heads)), 4 * shape.row_tile)
    chunk = Batch("chunk", (6144,), tokens // 4, alone=True)
    return [*steps, chunk] if count <= _MOST_STEP_QUERIES else [Batch("prefill", (0,), tokens), chunk]


def host_arguments(spec: Tunable, batch: Batch, l2_bytes: int) -> tuple[dict[str, Any], int]:
    """Returns a call's arguments, and how many copies of them must take turns for none to be found in L2."""
    if isinstance(spec, RecurrentSpec):
        heads = _FEW_RECURRENT_HEADS if batch.alone else _RECURRENT_HEADS
        arguments = prefill_arguments(spec, len(batch.prefixes), batch.queries, heads)
        return arguments, ceil_div(_L2_MULTIPLE * l2_bytes, _bytes_of(arguments))
    case = _case(replace(spec, max_q_len=batch.queries), batch)
    held = _bytes_of(case.arguments)
    needed = min(ceil_div(_L2_MULTIPLE * l2_bytes, case.bytes_moved), ceil_div(_MOST_BYTES, held))
    arguments = _repeated(case.arguments, 1 if batch.alone else needed) | {"return_lse": False}
    if batch.queries > 1 and not isinstance(spec, SdpaSpec):
        arguments |= _packed(arguments, batch.queries)
    return arguments, min(needed, _MOST_TURNS) if batch.alone else 1


def _bytes_of(arguments: dict[str, Any]) -> int:
    return sum(value.nbytes for value in arguments.values() if isinstance(value, np.ndarray))


def _case(spec: AttentionSpec, batch: Batch) -> Case:
    lens = [prefix + batch.queries for prefix in batch.prefixes]
    if isinstance(spec, SdpaSpec):
        return sdpa_case(spec, batch.name, 1, batch.queries, sum(lens) // len(lens), causal="bottom_right")
    if isinstance(spec, SparseSpec | SparseMlaSpec):
        return sparse_case(spec, batch.name, lens, kv_dtype=spec.kv_dtype)
    if isinstance(spec, MlaSpec):
        return mla_case(spec, batch.name, lens, batch.queries, kv_dtype=spec.kv_dtype)
    assert isinstance(spec, DecodeSpec)
    return decode_case(spec, batch.name, lens, batch.queries, kv_dtype=spec.kv_dtype)


def _repeated(arguments: dict[str, Any], times: int) -> dict[str, Any]:
    """Each repeat has keys of its own."""
    repeated = {name: np.concatenate([arguments[name]] * times) for name in _PER_SEQUENCE if name in arguments}
    if (table := arguments.get("page_table")) is not None:
        pages = next(len(arguments[name]) for name in _CACHES if name in arguments)
        repeated["page_table"] = np.concatenate([table + repeat * pages for repeat in range(times)])
    if (slots := arguments.get("slots")) is not None:
        capacity = next(math.prod(arguments[name].shape[:2]) for name in _CACHES if name in arguments)
        repeated["slots"] = np.concatenate([slots + repeat * capacity for repeat in range(times)])
    if (offsets := arguments.get("kv_offsets")) is not None:
        repeated["kv_offsets"] = np.cumsum([0, *np.tile(np.diff(offsets), times)], dtype=np.int32)
    if (positions := arguments.get("positions")) is not None:  # for each of M-RoPE's axes
        repeated["positions"] = np.concatenate([positions] * times, axis=1)
    return arguments | repeated


def _packed(arguments: dict[str, Any], count: int) -> dict[str, Any]:
    """Packs the queries with q_offsets, as a server passes them."""
    rows = {name: x.reshape(-1, *x.shape[2:]) for name, x in arguments.items() if name in _PER_QUERY}
    if (positions := arguments.get("positions")) is not None:
        rows["positions"] = positions.reshape(len(positions), -1)
    offsets = count * np.arange(len(arguments["seq_lens"]) + 1, dtype=np.int32)
    return rows | {"q_offsets": offsets, "max_q_len": count}
