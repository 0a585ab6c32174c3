"""Edge cases of decode_attention, with every feature that the spec has."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from xqajit import dtypes
from xqajit.ops.attention.reference import causal_visibility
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
from xqajit.ops.cases import TOLERANCE, Case, poison, relative_error, saturated
from xqajit.ops.decode.reference import Reference
from xqajit.ops.decode.spec import DecodeSpec
from xqajit.ops.prefixes.samples import share_pages, sharing_batch
from xqajit.ops.rope.cases import over_axes, random_tables
from xqajit.ops.rope.frequencies import Rope
from xqajit.ops.variant.reference import sample_arguments


def cases(spec: DecodeSpec) -> Iterator[Case]:
    most, heads = spec.case_queries, spec.num_q_heads
    if spec.prefixes and spec.page_size:
        yield build(spec, "shared prefixes", *sharing_batch(most, spec.page_size))
        yield on_many_sms(build(spec, "shared prefixes, split and merged", [most + 2 * SPLIT_TOKENS] * 3, [1, most, 1]))
        return
    yield build(spec, "padding and page tails", [most + 16, 0, most + 150], most)
    sinks = np.linspace(-1, 3, heads, dtype=np.float32)
    options: dict[str, Any] = {"window": 37, "softcap": 4.0, "sinks": sinks, "kv_layout": "HND"}
    if spec.beam_width > 1:
        yield build(spec, "window, cap and sinks", [1, 70], 1, **options)
    else:
        yield build(spec, "ragged, window, cap and sinks", *ragged_batch(most, spec.shape().group), **options)
    count = 1 if spec.batch_invariant else most  # it keeps many queries whole
    yield on_many_sms(build(spec, "split and merged", [count + SPLIT_TOKENS], count))


def build(
    spec: DecodeSpec, name: str, lens: Sequence[int], counts: int | Sequence[int], seed: int = 0, **options: Any
) -> Case:
    """Builds one test case.

    `lens` are the requests' lengths. `counts` is their number of queries, or one number each for q_offsets.
    """
    rng, width = np.random.default_rng(seed), spec.beam_width
    lens = np.repeat(lens, width).tolist()
    requests = Requests(rng, lens, counts, spec.draft_mask)
    paging = Paging.shuffled(rng, lens, spec.page_size)
    shared = share_pages(rng, requests, paging) if spec.prefixes else {}
    heads, size, kv_dtype = spec.num_kv_heads, spec.head_size, spec.kv_dtype or spec.dtype
    sizes = {"k": size, "v": spec.v_size or size}
    shape = spec.shape()
    live = [_live_tokens(requests, index, spec.fused_append, options) for index in range(len(lens))]
    arguments: dict[str, Any] = requests.arguments() | {
        "q": random_values(rng, (*requests.leading, spec.num_q_heads, size), spec.dtype),
        "out": poison((*requests.leading, spec.num_q_heads, sizes["v"]), dtypes.NUMPY[shape.out_dtype]),
        "page_table": paging.table,
        "batch_invariant": spec.batch_invariant,
        "family": spec.family,
        "return_lse": True,
    }
    if spec.packed_keys:
        arguments["kv_offsets"] = np.cumsum([0, *(length + 3 for length in lens)], dtype=np.int32)
    for side, side_size in sizes.items():
        cache = paging.cache(rng, live, (heads, side_size), kv_dtype)
        if spec.packed_keys:
            cache = np.concatenate([page[: length + 3] for page, length in zip(cache, lens, strict=True)])
        arguments |= stored(
            side, cache.swapaxes(-3, -2).copy() if options.get("kv_layout") == "HND" else cache, kv_dtype
        )
        if shape.new_dtype:
            arguments[f"{side}_new"] = random_values(rng, (*requests.leading, heads, side_size), shape.new_dtype)
    if (cache_format := shape.cache).scaled:
        arguments["k_scale"] = 0.75 * unit_of(kv_dtype)
        arguments["v_scale"] = np.linspace(1, 2, heads, dtype=np.float32) * unit_of(kv_dtype)
    if spec.dtype in dtypes.FP8:
        arguments["q_scale"] = np.array([1.25], np.float32)
    if width > 1:
        arguments["beam_indices"] = rng.integers(width, size=(len(lens) // width, width, max(lens)), dtype=np.int32)
        arguments["prompt_lens"] = np.array([2 * length // 3 for length in lens[::width]], np.int32)
    if spec.rope_style != "none":
        arguments["rope"] = Rope(size - 2 * (seed % 3), style=spec.rope_style)
    if spec.rope_tables:
        arguments["rope"] = random_tables(arguments["rope"], max(*lens, 1), dtypes.FLOATS[seed % 3])
    if spec.mrope:
        positions = rng.integers(10**6, size=requests.leading)
        arguments["rope"], arguments["positions"] = over_axes(arguments["rope"], positions, spec.mrope)
    if shape.fp8_output:
        arguments["out_scale"] = 1 / 64
    if spec.skip_softmax:
        arguments["skip_softmax"] = 1e-3
    arguments |= sample_arguments(rng, spec.variant, spec.variant_args) | shared | options
    before = {side: cache.copy() for side, cache in Reference(**arguments).caches.items()}
    moved = 2 * arguments["q"].nbytes + sum(map(len, live)) * heads * sum(map(cache_format.token_bytes, sizes.values()))
    return Case(name, arguments, partial(_error, spec, before), TOLERANCE[shape.out_dtype], moved)


def _live_tokens(requests: Requests, index: int, appends: bool, options: dict[str, Any]) -> range:
    """Returns the tokens that the cache holds and some query sees."""
    length, count = requests.lens[index], requests.counts[index]
    if not length or not count:
        return range(0)
    first = 0
    if options.get("causal", True):
        visible, _ = causal_visibility(
            length, count, requests.trees[index], options.get("window"), options.get("chunk"), options.get("lookahead")
        )
        first = int(visible.any(0).argmax())
    return range(first, length - count * appends)


def _error(spec: DecodeSpec, before: dict[str, np.ndarray], result: Any, arguments: dict[str, Any]) -> float:
    reference = Reference(**arguments)
    for side, cache in reference.caches.items():
        expected = before[side].copy()
        for sequence in np.flatnonzero(arguments["seq_lens"]).tolist() if spec.fused_append else ():
            at, new = reference.new_tokens(side, sequence)
            if relative_error(cache[at], saturated(new, cache.dtype)) > TOLERANCE[spec.kv_dtype or spec.dtype]:
                return np.inf
            expected[at] = cache[at]
        if expected.tobytes() != cache.tobytes():
            return np.inf
    out, lse = reference.results()
    return attention_error(result, (saturated(out, result[0].dtype), lse))
