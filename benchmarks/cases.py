"""The benchmark's cases: bfloat16, head size 128, pages of 16 and 32/8 heads unless a case says otherwise."""

from itertools import product

import numpy as np
import torch

from benchmarks.workloads.attention import Append, Attention, Beams, ServerStep
from benchmarks.workloads.base import Workload
from benchmarks.workloads.biased import RelativeBias
from benchmarks.workloads.dense import Sdpa
from benchmarks.workloads.indexer import Indexer
from benchmarks.workloads.mla import Mla
from benchmarks.workloads.narrow import FourBits, Records
from benchmarks.workloads.packed import Packed
from benchmarks.workloads.prefixes import SharedPrefixes
from benchmarks.workloads.ragged import Ragged
from benchmarks.workloads.recurrent import Convolution, DeltaNet, Mamba2, Rwkv6
from benchmarks.workloads.sparse import Sparse, SparseMla, SparseRecords
from benchmarks.workloads.streaming import ConcatMla, Rotation

K = 1024
FP8 = torch.float8_e4m3fn
_LOGNORMAL = tuple(np.random.default_rng(0).lognormal(np.log(K), 1, 128).clip(1, 128 * K).astype(int).tolist())
_MIXED, _MIXED_COUNTS = (4 * K,) * 63 + (2 * K,), (1,) * 63 + (512,)
_PROMPTS = 8 * K, 6000, 2 * K, 300


def server_step(
    requests: int, tokens: int, lognormal: bool, fp8: bool, heads: tuple[int, int], queries: int = 1
) -> ServerStep:
    """Lognormal lengths have `tokens` as their median."""
    drawn = np.random.default_rng([requests, tokens]).lognormal(np.log(tokens), 0.8 * lognormal, requests)
    words = [f"step-{requests}x{tokens}", *["lognormal"] * lognormal, *["fp8"] * fp8, "{}to{}".format(*heads)]
    name = "-".join([*words, *[f"draft{queries}"] * (queries > 1)])
    lengths = tuple(drawn.round().clip(queries, 32 * K).astype(int).tolist())
    return ServerStep(name, lengths, queries, heads=heads, kv_dtype=FP8 if fp8 else torch.bfloat16)


_WORKLOADS: list[Workload] = [
    Attention("long", (16 * K,) * 64, heads=(64, 4)),
    Attention("long-fp8", (16 * K,) * 64, heads=(64, 4), kv_dtype=FP8),
    FourBits("long-nvfp4", (16 * K,) * 64, heads=(64, 4)),
    Attention("contiguous", (4 * K,) * 32, contiguous=True),
    Attention("single-2k", (2 * K,)),
    Attention("single-128k", (128 * K,), heads=(8, 1)),
    server_step(8, 256, False, False, (32, 8)),
    server_step(16, K, False, True, (32, 8)),
    server_step(32, 512, True, False, (32, 8)),
    server_step(64, 2 * K, True, True, (8, 1)),
    Attention("odd-batch", (8 * K,) * 17, heads=(28, 4)),
    Attention("lognormal", _LOGNORMAL, table_tokens=128 * K),
    Attention("skewed-fp8", (512,) * 63 + (64 * K,), kv_dtype=FP8),
    Attention("many-short", (128,) * 4096),
    Attention("draft-fp8", (8 * K,) * 16, queries=4, heads=(64, 8), kv_dtype=FP8),
    Attention("window-sinks", (8 * K,) * 64, heads=(64, 8), head_size=64, window=128, sinks=True),
    Attention("page-1", (4 * K,) * 64, page_size=1),
    Attention("head-256", (8 * K,) * 32, heads=(16, 8), head_size=256),
    Mla("mla-16", (8 * K,) * 64),
    Mla("mla-16-fp8", (8 * K,) * 64, kv_dtype=FP8),
    Records("mla-16-records", (8 * K,) * 64),
    Mla("mla-128", (8 * K,) * 64, heads=128, queries=2),
    Mla("mla-128-2k", (2 * K,) * 64, heads=128),
    Mla("mla-128-16x2k", (2 * K,) * 16, heads=128),
    Mla("mla-128-single", (6 * K,), heads=128),
    Mla("mla-fp8", (8 * K,) * 64, heads=128, kv_dtype=FP8),
    Mla("mla-fp8q", (8 * K,) * 64, heads=128, kv_dtype=FP8, q_dtype=FP8),
    SparseRecords("sparse-mla-16", (32 * K,) * 64),
    SparseRecords("sparse-mla-128", (32 * K,) * 64, heads=128),
    SparseRecords("sparse-mla-16-single", (32 * K,)),
    SparseRecords("sparse-mla-128-single", (32 * K,), heads=128),
    SparseMla("sparse-mla-16-fp8", (32 * K,) * 64, kv_dtype=FP8),
    SparseMla("sparse-mla-bf16", (32 * K,) * 64),
    Sparse("sparse-gqa", (32 * K,) * 64, heads=(32, 2)),
    Ragged("mixed", _MIXED, counts=_MIXED_COUNTS),
    Ragged("mixed-fp8", _MIXED, counts=_MIXED_COUNTS, kv_dtype=FP8),
    Attention("prefill-2k", (2 * K,) * 4, queries=2 * K),
    Attention("prefill-fp8", (2 * K,) * 4, queries=2 * K, kv_dtype=FP8),
    Attention("prefill-fp8q", (2 * K,) * 4, queries=2 * K, kv_dtype=FP8, q_dtype=FP8),
    Attention("prefill-single-2k", (2 * K,), queries=2 * K),
    Attention("prefill-single-4k", (4 * K,), queries=4 * K),
    Attention("prefill-head-256", (2 * K,), queries=2 * K, head_size=256),
    Ragged("ragged-prefill", _PROMPTS, counts=_PROMPTS),
    Packed("packed-prefill", _PROMPTS),
    RelativeBias("bias-decode", (4 * K,) * 64),
    RelativeBias("bias-prefill", (2 * K,) * 4, queries=2 * K),
    Indexer("indexer", (32 * K,) * 64),
    Indexer("indexer-single", (1024 * K,)),
    Indexer("indexer-prefill", (32 * K,), queries=2 * K),
    Beams("beams", (4 * K,) * 64, prompt=3 * K + 512),
    SharedPrefixes("prefix-one", (8 * K + 512,) * 64, members=64, shared=8 * K),
    SharedPrefixes("prefix-groups", (4 * K + 512,) * 64, members=8, shared=4 * K),
    SharedPrefixes("prefix-none", (K,) * 64),
    Attention("plain-1k", (K,) * 64),
    Append("append", (K,) * 16),
    Rotation("rope", 16 * K),
    ConcatMla("concat-mla", 8 * K),
    Sdpa("sdpa-2k", 8, 2 * K),
    Sdpa("sdpa-8k", 2, 8 * K),
    DeltaNet("delta-decode-single", 1, 1),
    DeltaNet("delta-decode", 64, 1),
    DeltaNet("delta-256", 1, 256),
    DeltaNet("delta-8k", 1, 8 * K),
    DeltaNet("delta-8k-few-heads", 1, 8 * K, heads=(2, 8)),
    DeltaNet("delta-prefill", 4, 2 * K),
    DeltaNet("kda-decode", 64, 1, heads=(32, 32), by_channel=True),
    DeltaNet("kda-prefill", 4, 2 * K, heads=(32, 32), by_channel=True),
    Mamba2("mamba2-decode", 64, 1),
    Mamba2("mamba2-prefill", 4, 2 * K),
    Convolution("conv-decode", 64, 1),
    Convolution("conv-prefill", 4, 2 * K),
    Rwkv6("rwkv-decode", 256, 1),
    Rwkv6("rwkv-8k", 1, 8 * K),
    Rwkv6("rwkv-prefill", 8, 2 * K),
    Rwkv6("gla-decode", 8, 1, bonus=False),
    Rwkv6("gla-prefill", 4, 2 * K, bonus=False),
]
CASES = {workload.name: workload for workload in _WORKLOADS}

_EITHER, _HEADS = (False, True), ((32, 8), (8, 1))
_CORNERS = (
    (1, 100),
    (1, K),
    (1, 8 * K),
    (1, 32 * K),
    (12, 100),
    (24, 300),
    (36, 300),
    (4, 16 * K),
    (100, 700),
    (256, 100),
    (256, K),
)
# Too many for a GPU's minutes, and meant for the simulator.
GROUPS: dict[str, list[Workload]] = {
    "steps": [server_step(*each) for each in product((2, 4, 8, 16, 32, 64), (512, 2 * K), _EITHER, _EITHER, _HEADS)],
    "corners": [
        server_step(requests, tokens, lognormal, fp8, heads)
        for (requests, tokens), lognormal, fp8, heads in product(_CORNERS, _EITHER, _EITHER, _HEADS)
        if requests > 1 or not lognormal
    ],
    "drafts": [server_step(*each) for each in product((1, 8, 32), (512, 2 * K), [False], _EITHER, _HEADS, (2, 4, 8))],
}
