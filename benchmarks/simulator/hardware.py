"""The simulated H100 SXM's constants, each with its source. Times are in cycles of the SM's clock.

None may be fitted to xqajit's own kernels. The estimates were set before any kernel was timed, and are checked only
together, against the published times of other people's kernels in tests/simulator.
"""

from dataclasses import dataclass, field, replace
from typing import Any

_DATASHEET = "NVIDIA's H100 datasheet and whitepaper"
_GUIDE = "The CUDA programming guide's tables for compute capability 9.0"
_LATENCIES = "Rounded from the latencies that Luo et al. measured on Hopper (arXiv 2402.13499 and 2501.12084)"
_PRODUCTS = "Rounded from the tensor core timings of Luo et al. (arXiv 2402.13499)"
_ESTIMATE = "An estimate"


def _constant(value: float, source: str, meaning: str = "") -> Any:
    return field(default=value, metadata={"source": source, "meaning": meaning})


@dataclass(frozen=True)
class Hardware:
    sm_count: int = _constant(132, _DATASHEET)
    cycles_per_second: float = _constant(1.755e9, _ESTIMATE, "the clock under load, below the boost of 1.98 GHz")

    # What limits the blocks on an SM.
    sm_registers: int = _constant(65536, _GUIDE)
    sm_threads: int = _constant(2048, _GUIDE)
    sm_blocks: int = _constant(32, _GUIDE)
    sm_memory_bytes: int = _constant(256 << 10, _GUIDE, "shared memory and L1 together")
    sm_shared_bytes: int = _constant(228 << 10, _GUIDE)
    blocks_started_per_cycle: float = _constant(2, _ESTIMATE, "at the start of a launch")
    block_start_latency: float = _constant(400, _ESTIMATE, "from one block's end to its successor's start")

    # DRAM and L2.
    dram_bytes_per_cycle: float = _constant(0.92 * 3350 / 1.755, _DATASHEET, "an estimated 92% of 3,350 GB/s")
    dram_channels: int = _constant(80, _DATASHEET, "five HBM3 stacks of 16")
    dram_interleave_bytes: int = _constant(512, _ESTIMATE)
    dram_latency: float = _constant(300, _LATENCIES, "beyond that of L2")
    l2_bytes: int = _constant(25 << 20, _DATASHEET, "one of two halves, since each keeps a copy of what its SMs read")
    l2_slices: int = _constant(80, _ESTIMATE, "one for each DRAM channel")
    l2_bytes_per_cycle: float = _constant(3300, _ESTIMATE, "5.8 TB/s")
    l2_latency: float = _constant(270, _LATENCIES, "in the SM's own half")
    far_l2_latency: float = _constant(150, _LATENCIES, "more in the other half")
    sm_bytes_per_cycle: float = _constant(64, _ESTIMATE, "between an SM and L2")
    port_queue: float = _constant(1024, _ESTIMATE, "the backlog on that link at which an SM's accesses stall")
    lines_in_flight: int = _constant(384, _ESTIMATE, "of 128 bytes, at which an SM's asynchronous copies stall")
    global_atomic_latency: float = _constant(20, _ESTIMATE, "beyond that of a load")
    device_fence_latency: float = _constant(500, _ESTIMATE, "about a round trip to the far half of L2")

    # Shared memory and L1. A latency follows the instruction's turn on their path.
    shared_bytes_per_cycle: float = _constant(128, _GUIDE, "32 banks of 4 bytes")
    load_store_interval: float = _constant(2, _ESTIMATE, "the shortest turn")
    load_store_queue: float = _constant(48, _ESTIMATE, "the backlog at which warps stall")
    load_store_operand_latency: float = _constant(9, _ESTIMATE, "until the source registers are free")
    l1_latency: float = _constant(31, _LATENCIES)
    shared_latency: float = _constant(23, _LATENCIES)
    matrix_load_latency: float = _constant(27, _ESTIMATE, "a little above a plain load's")
    mbarrier_latency: float = _constant(27, _ESTIMATE, "a little above a plain load's")
    shared_atomic_latency: float = _constant(33, _ESTIMATE)
    shuffle_latency: float = _constant(22, _ESTIMATE)
    commit_latency: float = _constant(10, _ESTIMATE, "of an empty group of cp.async")
    block_fence_latency: float = _constant(30, _ESTIMATE)
    tma_interval: float = _constant(16, _ESTIMATE, "between two copies")
    tma_latency: float = _constant(120, _LATENCIES, "until a copy's first request")
    copy_signal_latency: float = _constant(30, _ESTIMATE, "from a copy's landing to its mbarrier")

    # Arithmetic. ptxas's stall counts cover fixed latencies, so these matter only behind a scoreboard.
    float_interval: float = _constant(1, _GUIDE, "128 results a cycle on an SM")
    integer_interval: float = _constant(2, _GUIDE, "64 results a cycle; also for conversions and 16-bit pairs")
    wide_multiply_interval: float = _constant(4, _ESTIMATE, "two turns for a 64-bit result")
    special_function_interval: float = _constant(8, _GUIDE, "16 results a cycle")
    operand_latency: float = _constant(4, _ESTIMATE, "until the source registers are free")
    result_latency: float = _constant(12, _ESTIMATE)
    special_function_latency: float = _constant(18, _ESTIMATE)
    special_register_latency: float = _constant(24, _ESTIMATE)
    constant_latency: float = _constant(26, _ESTIMATE)
    reduction_latency: float = _constant(26, _ESTIMATE)
    match_latency: float = _constant(40, _ESTIMATE)
    branch_latency: float = _constant(6, _ESTIMATE, "of a taken branch, beyond its stall count")
    barrier_latency: float = _constant(22, _ESTIMATE)
    barrier_result_latency: float = _constant(20, _ESTIMATE)

    # Tensor cores.
    tensor_multiply_adds: float = _constant(512, _DATASHEET, "of 16-bit numbers, in a cycle of one of an SM's four")
    mma_interval: float = _constant(6, _PRODUCTS, "mma.sync reaches about two thirds of the peak")
    mma_latency: float = _constant(33, _PRODUCTS)
    wgmma_interval: float = _constant(18, _PRODUCTS, "the shortest, with both operands in shared memory")
    held_wgmma_interval: float = _constant(13, _PRODUCTS, "the shortest, with the first in registers")
    wgmma_latency: float = _constant(65, _ESTIMATE, "from a product's last step to the end of its wait")
    wgmma_queue: float = _constant(2, _ESTIMATE, "the products that may wait before their warp stalls")

    def part(self, sm_count: int) -> "Hardware":
        """A GPU of fewer SMs, each with the same share of L2's and DRAM's bandwidth."""
        share = sm_count / self.sm_count
        return replace(
            self,
            sm_count=sm_count,
            dram_bytes_per_cycle=share * self.dram_bytes_per_cycle,
            l2_bytes_per_cycle=share * self.l2_bytes_per_cycle,
        )

    def least_seconds(self, bytes_moved: int, flops: int | None) -> float:
        """By DRAM's rate, or by that of the tensor cores on 16-bit numbers."""
        tensor_flops = 2 * self.tensor_multiply_adds * 4 * self.sm_count
        return max(bytes_moved / self.dram_bytes_per_cycle, (flops or 0) / tensor_flops) / self.cycles_per_second


H100 = Hardware()
