"""The simulator on small kernels whose results, faults and times are known."""

from dataclasses import fields, replace

import pytest
import torch

import xqajit
from benchmarks.simulator import H100, SimulatedGpu, SimulatorError
from benchmarks.simulator.cubin import Cubin
from benchmarks.simulator.tensors import launch_on_tensors
from xqajit.jit import nvrtc
from xqajit.jit.arch import Arch

slow = pytest.mark.slow  # the core takes a while to build


def cubin_of(body, arch=90):
    return Cubin(
        nvrtc.compile_source(f'extern "C" __global__ void kernel(int* x, int n) {{ {body} }}', Arch(arch)).cubin
    )


def run(body, x, n=0, blocks=1, threads=32, gpu=None):
    gpu = gpu or SimulatedGpu()
    launch_on_tensors(gpu, cubin_of(body), (blocks, 1, 1), (threads, 1, 1), 0, [x, n])
    return gpu.launches[-1]


def integers(count):
    return torch.zeros(count, dtype=torch.int32)


def test_every_constant_has_a_source():
    assert all(each.metadata["source"] for each in fields(H100))


@slow
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('asm("dp4a.s32.s32 %0, %1, %1, %1;" : "=r"(*x) : "r"(n));', "lacks this instruction, at `IDP.4A"),
        ("atomicAdd((float*)x, 1.f);", "lacks this instruction, at `REDG.E.ADD.F32"),
        ("x[threadIdx.x + 1] = 0;", "bad global store.*line 1"),
        ("*x = *(int*)((char*)x + 2 + n);", "bad global load"),
        ("__shared__ int s[4]; *x = ((volatile int*)s)[n + 900];", "bad address in shared memory"),
        ('asm volatile("bar.sync 1, 64;"); *x = 1;', "deadlock"),
    ],
)
def test_a_fault_names_its_cause(body, message):
    with pytest.raises(xqajit.KernelFault, match=message):
        run(body, integers(32))


def test_a_cubin_for_another_chip_is_refused():
    with pytest.raises(SimulatorError, match="sm_90a"):
        cubin_of("*x = n;", 80)


@slow
def test_divergent_lanes_a_partial_warp_and_a_stack():
    body = """int own[9], t = threadIdx.x, sum = 0;
              for (int i = 0; i < 9; ++i) own[i] = i * t;
              for (int i = 0; i < t % 7; ++i) sum += own[(i * n) % 9] / (i + 1);
              __syncthreads(); x[t] = sum;"""
    run(body, x := integers(45), 4, threads=45)
    assert x.tolist() == [sum(i * 4 % 9 * t // (i + 1) for i in range(t % 7)) for t in range(45)]


CHASE = "int at = 0; for (int i = 0; i < n; ++i) at = ((volatile int*)x)[at]; *x = at + 1024;"


@slow
def test_a_chain_of_loads_pays_the_latency_of_dram_and_then_that_of_l2():
    gpu, links = SimulatedGpu(), 200
    chain = torch.arange(1024, 1024 * (links + 1), dtype=torch.int32) // 1024 * 1024 % (1024 * links)
    cold, warm = (run(CHASE, chain, links, threads=1, gpu=gpu).cycles / links for _ in range(2))
    assert H100.l2_latency < warm < H100.l2_latency + H100.far_l2_latency
    assert cold - warm == pytest.approx(H100.dram_latency, rel=0.05)


STREAM = """const int4* from = (const int4*)x + blockIdx.x * 256 + threadIdx.x; int sum = 0;
            _Pragma("unroll 8") for (int i = 0; i < n; ++i) {
              int4 v = from[i * gridDim.x * 256]; sum += v.x + v.y + v.z + v.w; }
            if (sum) *x = sum;"""


@slow
@pytest.mark.parametrize(("l2_bytes", "read_again"), [(25 << 20, 0), (1 << 20, 1)])
def test_a_stream_takes_the_time_of_its_bytes_and_stays_in_an_l2_that_holds_it(l2_bytes, read_again):
    gpu, x = SimulatedGpu(replace(H100.part(16), l2_bytes=l2_bytes)), integers(2 << 20)
    first, second = (run(STREAM, x, 32, blocks=64, threads=256, gpu=gpu) for _ in range(2))
    assert first.dram_bytes == x.nbytes and second.dram_bytes == read_again * x.nbytes
    assert 1 < first.cycles * gpu.hardware.dram_bytes_per_cycle / x.nbytes < 1.1


@slow
def test_a_bank_conflict_costs_a_turn_for_each_lane():
    body = """__shared__ int s[1024]; int sum = 0;
              _Pragma("unroll 16") for (int i = 0; i < 256; ++i) sum += ((volatile int*)s)[threadIdx.x * n];
              *x = sum;"""
    free, conflicting = (run(body, integers(1), stride).cycles for stride in (1, 32))
    assert 32 * 256 < conflicting < 36 * 256 and free < conflicting / 4
