"""The cycles that a tile of a tcgen05 kernel asks of each pipe of an SM, from its machine code and its plan.

The busiest pipe bounds the speed. Latencies, L2, DRAM and all outside the main loop can only lower it.
"""

from collections import Counter
from typing import Any

import xqajit
from benchmarks import nvdisasm
from benchmarks.report import sass
from xqajit import dtypes
from xqajit.jit.arch import Arch
from xqajit.ops.attention.families.tcgen05 import Tcgen05Tiling
from xqajit.ops.attention.plan import plan, tiling_of
from xqajit.ops.attention.spec import AttentionSpec
from xqajit.ops.attention.tiling import PANEL_BYTES
from xqajit.ops.indexer.tiling import TILE_KEYS, choose_tiling
from xqajit.ops.runs import ceil_div

_MULTIPLY_ADDS_PER_CYCLE = 4096  # of an SM's tensor cores. A product of 64 rows uses half of them.
_SHARED_BYTES_PER_CYCLE = 128
_BROADCAST_CYCLES = 2  # for a warp whose lanes all read the same 16 bytes of shared memory
_SPECIAL_CYCLES = {100: 8, 103: 4}  # for a warp's instruction, in the warp's quarter of the SM
_PACKED = ("FFMA2", "FMUL2", "FADD2")

KERNELS: list[tuple[str, str, AttentionSpec]] = [
    ("prefill, head 128", "sm_100", xqajit.DecodeSpec(128, 32, 8, max_q_len=4096)),
    ("prefill, head 128", "sm_103", xqajit.DecodeSpec(128, 32, 8, max_q_len=4096)),
    ("prefill, head 128, fp8", "sm_100", xqajit.DecodeSpec(128, 32, 8, max_q_len=4096, kv_dtype="fp8")),
    ("prefill, head 128, fp8 q", "sm_100", xqajit.DecodeSpec(128, 32, 8, "fp8", max_q_len=4096)),
    ("prefill, head 64", "sm_100", xqajit.DecodeSpec(64, 64, 8, max_q_len=4096)),
    ("prefill, head 256", "sm_100", xqajit.DecodeSpec(256, 16, 8, max_q_len=4096)),
    ("MLA, 128 heads", "sm_100", xqajit.MlaSpec(128)),
    ("MLA, 128 heads, fp8", "sm_100", xqajit.MlaSpec(128, kv_dtype="fp8")),
    ("MLA, 128 heads, fp8 q", "sm_100", xqajit.MlaSpec(128, dtype="fp8")),
]
INDEXERS = {f"{dtype} q": xqajit.IndexScoresSpec(64, 128, dtype, "fp8", 64) for dtype in ("fp8", "bf16")}


def _shared_bytes(tiling: Tcgen05Tiling) -> int:
    """What the products read, and what TMA writes. Widening reads the narrow form, and writes twice as much."""
    queries = 0 if tiling.holds_queries else tiling.rows * tiling.key_row_bytes
    products = queries + tiling.softmax_groups * tiling.tile_tokens * (tiling.key_row_bytes + tiling.value_row_bytes)
    return products + tiling.tile_bytes + _widened_rows(tiling) * PANEL_BYTES * 3 // 2


def _widened_rows(tiling: Tcgen05Tiling) -> int:
    """A tile has this many rows of panels to widen, and each takes a thread one step."""
    return tiling.tile_tokens * sum(len(part.panels) for part in tiling.stage_parts.values() if part.is_widened)


def _cycles(tensor: int, shared: int, quarter: list[sass.Instruction], arch: Arch) -> dict[str, int]:
    """`quarter` has the instructions that one of the SM's four schedulers issues."""
    counts = Counter(instruction.pipe for instruction in quarter)
    return {
        "Tensor": tensor,
        "Shared memory": shared,
        "Special": counts["Special"] * _SPECIAL_CYCLES[arch.number],
        "FMA": counts["FMA"] + sum(instruction.opcode.startswith(_PACKED) for instruction in quarter),
        "ALU": 2 * (counts["ALU"] + counts["Convert"]),
        "Issue": len(quarter),
    }


def _with_bound(cycles: dict[str, int], useful: int) -> dict[str, int]:
    return cycles | {"Bound, % of peak": round(100 * useful / max(cycles.values()))}


def main_loop(spec: AttentionSpec, arch: Arch, listing: str) -> dict[str, Any]:
    tiling = tiling_of(plan(spec, arch))
    assert isinstance(tiling, Tcgen05Tiling)
    worker = sass.steady_turn(listing, "Special")
    # A quarter of the SM runs a warp of each team, one of those that widen, and at most one product warp.
    quarter = tiling.softmax_groups * (worker + sass.steady_turn(listing, "Tensor"))
    if tiling.widens_boxes:
        quarter += sass.widening_step(listing) * ceil_div(_widened_rows(tiling), 32 * tiling.widening_warps)
    depth = (tiling.key_row_bytes + tiling.value_row_bytes) // 2  # The rate doubles for 8 bits.
    useful = tiling.rows * tiling.tile_tokens * depth // _MULTIPLY_ADDS_PER_CYCLE
    cycles = _cycles(useful * tiling.row_lanes, _shared_bytes(tiling) // _SHARED_BYTES_PER_CYCLE, quarter, arch)
    sizes = {"Rows": tiling.rows, "Tokens": tiling.tile_tokens, "Worker's instructions": len(worker)}
    return sizes | _with_bound(cycles, useful)


def indexer_loop(spec: xqajit.IndexScoresSpec, arch: Arch, listing: str) -> dict[str, Any]:
    """Counts one strip of heads against a tile of keys, as if every warp also issued the products."""
    tiling, turn = choose_tiling(spec, arch), sass.steady_turn(listing, "Tensor")
    query_bytes = tiling.strip * spec.head_size * dtypes.itemsize(tiling.operand)
    useful = TILE_KEYS * query_bytes // 2 // _MULTIPLY_ADDS_PER_CYCLE  # The rate doubles for 8 bits.
    weights = 4 * _BROADCAST_CYCLES * sum(instruction.opcode == "LDS.128" for instruction in turn)
    cycles = _cycles(useful, query_bytes // _SHARED_BYTES_PER_CYCLE + weights, turn, arch)
    return {"Rows": tiling.strip, "Tokens": TILE_KEYS, "Worker's instructions": len(turn)} | _with_bound(cycles, useful)


def measure() -> list[dict[str, Any]]:
    """Empty without nvdisasm."""
    rows = []
    for name, arch, spec in KERNELS:
        if listing := nvdisasm.disassemble(xqajit.Engine().compile(spec, arch).cubin):
            rows.append({"Kernel": name, "Arch": arch} | main_loop(spec, Arch.parse(arch), listing))
    for name, scores in INDEXERS.items():
        if listing := nvdisasm.disassemble(xqajit.Engine().compile(scores, "sm_100").cubin):
            rows.append({"Kernel": f"indexer, {name}", "Arch": "sm_100"} | indexer_loop(scores, Arch(100), listing))
    return rows
