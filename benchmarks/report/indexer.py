"""What the emulator counts for the indexer's two launches."""

from dataclasses import replace
from typing import Any

import torch

import xqajit
from benchmarks import nvdisasm
from benchmarks.report import sass
from benchmarks.workloads.indexer import Indexer
from xqajit.emulator.profile import Profile
from xqajit.ops.cases import TOLERANCE

# With two blocks of top_slots on each SM, a row of this length is two of the pieces that 64 × 32k has on an H100.
_DECODE = Indexer("decode", (16384,))
_PREFILL = Indexer("16 queries", (1536,), queries=16, k=1536)
_KERNELS = [
    ("sm_90a", _DECODE),
    ("sm_90a", _PREFILL),
    ("sm_80", replace(_DECODE, name="decode, bf16 q", dtype=torch.bfloat16)),
]


def _profiles(workload: Indexer, engine: xqajit.Engine) -> list[Profile]:
    inputs, profiles = workload.inputs(), []
    for launch in workload.launches(inputs, engine):
        with engine.emulator.profile() as profile:
            out = launch()
        profiles.append(profile)
    if not (error := workload.error(inputs, out)) <= TOLERANCE["bfloat16"]:
        raise RuntimeError(f"the indexer's {workload.name} has an error of {error:.2g}")
    return profiles


def _count(arch: str, workload: Indexer) -> dict[str, Any]:
    engine = xqajit.Engine(emulator=xqajit.Emulator(arch, sm_count=1))
    (scoring, choosing), built = _profiles(workload, engine), engine.compile(workload.spec, arch)
    listing, scores = nvdisasm.disassemble(built.cubin), workload.visible_pairs
    loop = sass.main_loop_by_pipe(listing) if listing else None
    return {
        "Work": workload.name,
        "Arch": arch,
        "`index_scores`: warp instructions per score": round(scoring.warp_instructions / scores, 1),
        "Reads of each byte": round(scoring.global_bytes_read / (sum(workload.lengths) * (workload.head_size + 4)), 2),
        "Registers": built.registers,
        "SASS in an iteration, all / tensor": f"{loop['All']} / {loop['Tensor']}" if loop else "no nvdisasm",
        "`top_slots`: warp instructions per score": round(choosing.warp_instructions / scores, 1),
        "Bytes read per score": round(choosing.global_bytes_read / scores, 1),
    }


def measure() -> list[dict[str, Any]]:
    torch.manual_seed(0)
    return [_count(arch, workload) for arch, workload in _KERNELS]
