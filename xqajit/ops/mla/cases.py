"""Edge cases of mla_decode."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xqajit import dtypes
from xqajit.ops.attention.samples import (
    SPLIT_TOKENS,
    Paging,
    Requests,
    attention_error,
    on_many_sms,
    ragged_batch,
    random_values,
    stored,
    unit_of,
)
from xqajit.ops.cases import TOLERANCE, Case, poison
from xqajit.ops.mla.reference import mla_reference
from xqajit.ops.mla.spec import MlaSpec
from xqajit.ops.prefixes.samples import share_pages, sharing_batch


def cases(spec: MlaSpec) -> Iterator[Case]:
    most = spec.case_queries
    if spec.prefixes:
        yield build(spec, "shared prefixes", *sharing_batch(most, spec.page_size))
        return
    yield build(spec, "padding and page tails", [most + 1, 0, most + 200], most)
    yield build(spec, "ragged", *ragged_batch(most, spec.shape().group))
    count = 1 if spec.batch_invariant else most  # it keeps many queries whole
    yield on_many_sms(build(spec, "split and merged", [count + SPLIT_TOKENS], count))


def build(
    spec: MlaSpec, name: str, lens: Sequence[int], counts: int | Sequence[int], seed: int = 0, **options: Any
) -> Case:
    rng, kv_dtype = np.random.default_rng(seed), spec.kv_dtype or spec.dtype
    requests, paging = Requests(rng, lens, counts, spec.draft_mask), Paging.shuffled(rng, lens, spec.page_size)
    shared = share_pages(rng, requests, paging) if spec.prefixes else {}
    arguments: dict[str, Any] = requests.arguments() | {
        "q": random_values(rng, (*requests.leading, spec.num_q_heads, spec.head_size), spec.dtype),
        **stored("kv", paging.cache(rng, [range(length) for length in lens], [spec.head_size], kv_dtype), kv_dtype),
        "out": poison((*requests.leading, spec.num_q_heads, spec.v_size), dtypes.NUMPY[spec.out_dtype]),
        "page_table": paging.table,
        "scale": 1.5 * spec.head_size**-0.5,
        "v_size": spec.v_size,
        "batch_invariant": spec.batch_invariant,
        "family": spec.family,
        "return_lse": True,
    }
    if kv_dtype in dtypes.QUANTIZED:
        arguments["kv_scale"] = 0.75 * unit_of(kv_dtype)
    if spec.dtype in dtypes.QUANTIZED:
        arguments["q_scale"] = np.array([1.25], np.float32)
    if spec.lookahead:
        arguments["lookahead"] = 2
    if spec.softcap:
        arguments["softcap"] = 4.0
    moved = arguments["q"].nbytes + arguments["out"].nbytes + sum(lens) * spec.shape().cache.row_bytes(spec.head_size)
    return Case(name, arguments | shared | options, _error, TOLERANCE[spec.out_dtype], moved)


def _error(result: Any, arguments: dict[str, Any]) -> float:
    return attention_error(result, mla_reference(**arguments))
