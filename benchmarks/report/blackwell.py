"""The cycles that a tile of the tcgen05 family asks of each pipe of an SM, from its machine code and its plan.

The busiest pipe bounds the speed. Latencies, L2, DRAM and all outside the main loop can only lower it.
"""

from collections import Counter
from typing import Any

import xqajit
from benchmarks import nvdisasm
from benchmarks.report import sass
from xqajit.jit.arch import Arch
from xqajit.ops.attention.families.tcgen05 import Tcgen05Tiling
from xqajit.ops.attention.plan import plan, tiling_of
from xqajit.ops.attention.spec import AttentionSpec

_MULTIPLY_ADDS_PER_CYCLE = 4096  # of an SM's tensor cores. A product of 64 rows uses half of them.
_SHARED_BYTES_PER_CYCLE = 128
_SPECIAL_CYCLES = {100: 8, 103: 4}  # for a warp's instruction, in the warp's quarter of the SM
_PACKED = ("FFMA2", "FMUL2", "FADD2")

KERNELS: list[tuple[str, str, AttentionSpec]] = [
    ("prefill, head 128", "sm_100", xqajit.DecodeSpec(128, 32, 8, max_q_len=4096)),
    ("prefill, head 128", "sm_103", xqajit.DecodeSpec(128, 32, 8, max_q_len=4096)),
    ("prefill, head 128, fp8", "sm_100", xqajit.DecodeSpec(128, 32, 8, max_q_len=4096, kv_dtype="fp8")),
    ("prefill, head 64", "sm_100", xqajit.DecodeSpec(64, 64, 8, max_q_len=4096)),
    ("prefill, head 256", "sm_100", xqajit.DecodeSpec(256, 16, 8, max_q_len=4096)),
    ("MLA, 128 heads", "sm_100", xqajit.MlaSpec(128)),
    ("MLA, 128 heads, fp8", "sm_100", xqajit.MlaSpec(128, kv_dtype="fp8")),
]


def _shared_bytes(tiling: Tcgen05Tiling) -> int:
    """What the products read, and what the producer writes. Widening first writes and reads the narrow form."""
    keys_and_values = tiling.tile_tokens * (tiling.key_padded + tiling.warp_columns)
    queries = 0 if tiling.holds_queries else tiling.rows * tiling.key_padded
    products = 2 * (queries + tiling.softmax_groups * keys_and_values)
    return products + tiling.stage_bytes * (1 + tiling.widens_tiles)


def main_loop(spec: AttentionSpec, arch: Arch, listing: str) -> dict[str, Any]:
    tiling = tiling_of(plan(spec, arch))
    assert isinstance(tiling, Tcgen05Tiling)
    worker = sass.steady_turn(listing, "Special")
    # A quarter of the SM runs a warp of each team, one of a gathering producer, and at most one product warp.
    quarter = tiling.softmax_groups * (worker + sass.steady_turn(listing, "Tensor"))
    quarter += sass.steady_turn(listing, "Copy") if tiling.gathers else []
    counts = Counter(instruction.pipe for instruction in quarter)
    useful = tiling.rows * tiling.tile_tokens * (tiling.key_padded + tiling.warp_columns) // _MULTIPLY_ADDS_PER_CYCLE
    cycles = {
        "Tensor": useful * tiling.row_lanes,
        "Shared memory": _shared_bytes(tiling) // _SHARED_BYTES_PER_CYCLE,
        "Special": counts["Special"] * _SPECIAL_CYCLES[arch.number],
        "FMA": counts["FMA"] + sum(instruction.opcode.startswith(_PACKED) for instruction in quarter),
        "ALU": 2 * (counts["ALU"] + counts["Convert"]),
        "Issue": len(quarter),
    }
    sizes = {"Rows": tiling.rows, "Tokens": tiling.tile_tokens, "Worker's instructions": len(worker)}
    return sizes | cycles | {"Bound, % of peak": round(100 * useful / max(cycles.values()))}


def measure() -> list[dict[str, Any]]:
    """Empty without nvdisasm."""
    rows = []
    for name, arch, spec in KERNELS:
        if listing := nvdisasm.disassemble(xqajit.Engine().compile(spec, arch).cubin):
            rows.append({"Kernel": name, "Arch": arch} | main_loop(spec, Arch.parse(arch), listing))
    return rows
