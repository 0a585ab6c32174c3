"""The simulator's float64 instructions, against the host's."""

import pytest
import torch

from benchmarks.simulator import SimulatedGpu
from benchmarks.simulator.cubin import load_cubin
from benchmarks.simulator.tensors import launch_on_tensors
from xqajit.jit import nvrtc
from xqajit.jit.arch import Arch

SOURCE = """
extern "C" __global__ void doubles(const double* a, const double* b, double* products, float* narrowed, int* below) {
  const int i = threadIdx.x;
  products[i] = -a[i] * fabs(b[i]), products[32 + i] = a[i] * 2.5;
  narrowed[i] = a[i], below[i] = a[i] < b[i];
}
"""


@pytest.mark.slow  # the core takes a while to build
def test_products_comparisons_and_narrowing():
    a, b = torch.randn(2, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    a[:5] = torch.tensor([torch.nan, torch.inf, 1e300, 1e-42, b[4] - 1e-12], dtype=torch.float64)
    results = torch.zeros(2, 32, dtype=torch.float64), torch.zeros(32), torch.zeros(32, dtype=torch.int32)
    cubin = load_cubin(nvrtc.compile_source(SOURCE, Arch(90)).cubin)
    launch_on_tensors(SimulatedGpu(), cubin, (1, 1, 1), (32, 1, 1), 0, [a, b, *results])
    wanted = torch.stack([-a * b.abs(), a * 2.5]), a.float(), (a < b).int()
    torch.testing.assert_close(results, wanted, rtol=0, atol=0, equal_nan=True)
