"""Instructions, bytes and bank conflicts in the steady state, from the emulator; loads in flight and scratch."""

from dataclasses import replace
from typing import Any

import torch

import xqajit
from benchmarks import nvdisasm
from benchmarks.cases import FP8
from benchmarks.report import sass
from benchmarks.workloads.attention import Attention
from benchmarks.workloads.mla import Mla
from benchmarks.workloads.narrow import FourBits
from xqajit.emulator.profile import Profile
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of
from xqajit.ops.cases import TOLERANCE

H100_SMS, _REGISTERS_PER_SM = 132, 65536
_SCRATCH_BATCH, _TABLE_TOKENS = 16, (2**17, 2**20)
KERNELS: list[tuple[str, Attention | Mla]] = [
    ("sm_80", Attention("decode, group 8, bf16", (2048,), heads=(8, 1))),
    ("sm_90a", Attention("decode, group 8, bf16", (2048,), heads=(8, 1))),
    ("sm_90a", Attention("decode, group 8, fp8", (2048,), heads=(8, 1), kv_dtype=FP8)),
    ("sm_90a", FourBits("decode, group 8, NVFP4", (2048,), heads=(8, 1))),
    ("sm_90a", Attention("4 draft tokens, group 8", (1024,), queries=4, heads=(8, 1))),
    ("sm_90a", Mla("MLA, 16 heads", (1024,))),
    ("sm_90a", Mla("MLA, 128 heads, 2 tokens", (256,), heads=128, queries=2)),
    ("sm_90a", Mla("MLA, 128 heads, fp8", (512,), heads=128, kv_dtype=FP8)),
    ("sm_80", Mla("MLA, 16 heads", (512,))),
    ("sm_90a", Attention("prefill, 128 rows, bf16", (1024,), queries=32, heads=(4, 1))),
    ("sm_90a", Attention("prefill, 128 rows, fp8", (1024,), queries=32, heads=(4, 1), kv_dtype=FP8)),
]


def profile_of(workload: Attention | Mla, arch: str, sm_count: int = 1) -> Profile:
    emulator, inputs = xqajit.Emulator(arch, sm_count=sm_count), workload.inputs()
    with emulator.profile() as profile:
        out = workload.ours(inputs, xqajit.Engine(emulator=emulator))()
    if not (error := workload.error(inputs, out)) <= TOLERANCE["bfloat16"]:
        raise RuntimeError(f"{workload.name} on {arch} has a relative error of {error:.2g}")
    return profile


def steady_state(workload: Attention | Mla, arch: str) -> tuple[int, int, int, int]:
    """Bytes of cache, instructions, bytes read and conflicts: those of twice the sequence less its own."""
    twice = replace(workload, lengths=(2 * workload.lengths[0],))
    short, long = profile_of(workload, arch), profile_of(twice, arch)
    return (
        twice.bytes_moved - workload.bytes_moved,
        long.warp_instructions - short.warp_instructions,
        long.global_bytes_read - short.global_bytes_read,
        long.bank_conflicts - short.bank_conflicts,
    )


def _scratch_mib(workload: Attention | Mla, arch: str, table_tokens: int) -> str:
    wide = replace(workload, lengths=workload.lengths * _SCRATCH_BATCH, table_tokens=table_tokens)
    engine = xqajit.Engine(emulator=xqajit.Emulator(arch, sm_count=H100_SMS))
    launch = engine.kernel(wide.spec).bind(**wide.arguments(wide.inputs()))
    return f"{launch.scratch_bytes / 2**20:.1f}"


def count(arch: str, workload: Attention | Mla) -> dict[str, Any]:
    cached, instructions, read, conflicts = steady_state(workload, arch)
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


def main_loops() -> list[dict[str, Any]]:
    """Empty without nvdisasm."""
    rows = []
    for arch, workload in KERNELS:
        if arch == "sm_90a":
            continue  # the simulator's profile says more
        if listing := nvdisasm.disassemble(xqajit.Engine().compile(workload.spec, arch).cubin):
            tile_tokens = op_of(workload.spec).plan(workload.spec, Arch.parse(arch)).choices["tile_tokens"]
            rows.append(
                {"Kernel": workload.name, "Arch": arch, "Tokens": tile_tokens} | sass.main_loop_by_pipe(listing)
            )
    return rows


def measure() -> list[dict[str, Any]]:
    torch.manual_seed(0)
    return [count(arch, workload) for arch, workload in KERNELS]
