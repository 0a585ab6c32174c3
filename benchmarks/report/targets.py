"""What the emulator counts for chips that the simulator does not time, beside each count's target."""

from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.cases import FP8
from benchmarks.report.counts import profile_of, steady_state
from benchmarks.workloads.attention import Attention
from benchmarks.workloads.mla import Mla
from benchmarks.workloads.narrow import FourBits, Records
from benchmarks.workloads.ragged import Ragged
from benchmarks.workloads.sparse import SparseMla, SparseRecords

_DECODES, _PREFILL = (768,) * 6, 64


def _mixed_over_separate(arch: str) -> float:
    def instructions(lengths: tuple[int, ...], counts: tuple[int, ...]) -> int:
        workload = Ragged("a mixed batch", lengths, heads=(4, 1), counts=counts)
        return profile_of(workload, arch, sm_count=2).warp_instructions

    ones = (1,) * len(_DECODES)
    separate = instructions(_DECODES, ones) + instructions((_PREFILL,), (_PREFILL,))
    return instructions((*_DECODES, _PREFILL), (*ones, _PREFILL)) / separate


def _ratios() -> Iterator[tuple[str, str, float, float]]:
    def ratio(workload: Attention | Mla, other: Attention | Mla, arch: str) -> float:
        return round(steady_state(workload, arch)[1] / steady_state(other, arch)[1], 2)

    mixed = round(_mixed_over_separate("sm_80"), 2)
    yield "6 decodes and a prefill: instructions over those of two calls", "sm_80", mixed, 1.25
    for arch, sparse, dense in (
        ("sm_100", SparseMla("MLA, 128 heads, bf16", (256,), heads=128), Mla("", (256,), heads=128)),
        ("sm_80", SparseRecords("MLA, 16 heads, fp8_ds_mla", (256,)), Records("", (256,))),
    ):
        yield f"Sparse {sparse.name}: instructions per token over dense", arch, ratio(sparse, dense, arch), 1.3
    for arch in "sm_80", "sm_120":
        shape: dict[str, Any] = {"lengths": (1024,), "heads": (8, 1)}
        over_fp8 = ratio(FourBits("", **shape), Attention("", **shape, kv_dtype=FP8), arch)
        yield "NVFP4 decode, head 128, group 8: instructions per token over fp8", arch, over_fp8, 1.5


def measure() -> list[dict[str, Any]]:
    torch.manual_seed(0)
    return [dict(zip(("Figure", "Arch", "Count", "Target"), row, strict=True)) for row in _ratios()]
