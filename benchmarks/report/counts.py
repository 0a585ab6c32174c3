"""Instructions, bytes and bank conflicts in the steady state, from the emulator; loads in flight and scratch."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

import xqajit
from benchmarks.workloads.attention import Attention
from benchmarks.workloads.mla import Mla
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of
from xqajit.ops.cases import TOLERANCE

_REGISTERS_PER_SM, _H100_SMS = 65536, 132
_SCRATCH_BATCH, _TABLE_TOKENS = 16, (2**17, 2**20)
KERNELS: list[tuple[str, Attention | Mla]] = [
    ("sm_80", Attention("decode, group 8, bf16", (2048,), heads=(8, 1))),
    ("sm_90a", Attention("decode, group 8, bf16", (2048,), heads=(8, 1))),
    ("sm_90a", Attention("decode, group 8, fp8", (2048,), heads=(8, 1), kv_dtype=torch.float8_e4m3fn)),
    ("sm_90a", Attention("4 draft tokens, group 8", (1024,), queries=4, heads=(8, 1))),
    ("sm_90a", Mla("MLA, 16 heads", (1024,))),
    ("sm_90a", Mla("MLA, 128 heads, 2 tokens", (256,), heads=128, queries=2)),
]


def _totals(workload: Attention | Mla, arch: str) -> np.ndarray:
    emulator, inputs = xqajit.Emulator(arch, sm_count=1), workload.inputs()
    with emulator.profile() as profile:
        out = workload.ours(inputs, xqajit.Engine(emulator=emulator))()
    if not (error := workload.error(inputs, out)) <= TOLERANCE["bfloat16"]:
        raise RuntimeError(f"{workload.name} on {arch} has a relative error of {error:.2g}")
    return np.array(
        [workload.bytes_moved, profile.warp_instructions, profile.global_bytes_read, profile.bank_conflicts]
    )


def _scratch_mib(workload: Attention | Mla, arch: str, table_tokens: int) -> str:
    wide = replace(workload, lengths=workload.lengths * _SCRATCH_BATCH, table_tokens=table_tokens)
    engine = xqajit.Engine(emulator=xqajit.Emulator(arch, sm_count=_H100_SMS))
    launch = engine.kernel(wide.spec).bind(**wide.arguments(wide.inputs()))
    return f"{launch.scratch_bytes / 2**20:.1f}"


def count(arch: str, workload: Attention | Mla) -> dict[str, Any]:
    """The steady state is the difference between a sequence and one of twice its length."""
    twice = replace(workload, lengths=(2 * workload.lengths[0],))
    cached, instructions, read, conflicts = (_totals(twice, arch) - _totals(workload, arch)).tolist()
    plan, built = (
        op_of(workload.spec).plan(workload.spec, Arch.parse(arch)),
        xqajit.Engine().compile(workload.spec, arch),
    )
    planned = plan.choices["blocks_per_sm"]
    resident = min(planned, _REGISTERS_PER_SM // (-(-built.registers // 8) * 8 * plan.threads))
    return {
        "Kernel": workload.name,
        "Arch": arch,
        "Family": plan.choices["family"],
        "Warp instructions per KiB": round(1024 * instructions / cached, 1),
        "Reads of each byte": round(read / cached, 3),
        "Conflicts per KiB": round(1024 * conflicts / cached, 2),
        "Registers": built.registers,
        "KiB in flight per SM": plan.choices["bytes_in_flight_per_sm"] * resident // planned // 1024,
        "Scratch MiB, 128k / 1M table": " / ".join(_scratch_mib(workload, arch, size) for size in _TABLE_TOKENS),
    }


def measure() -> list[dict[str, Any]]:
    torch.manual_seed(0)
    return [count(arch, workload) for arch, workload in KERNELS]
