"""Traps in NVIDIA's driver and runtime."""

import os
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest

from tests.gpu.arrays import upload
from tests.runtime.double.gpu import is_marked_large
from tests.runtime.probe import rows, scaled
from xqajit.runtime.gpu import gpu_launcher


@pytest.mark.parametrize(("span", "is_small"), [(64, True), (128 * 1024 - 16, True), (128 * 1024, False)])
def test_a_small_tensor_map_is_not_marked_large_on_blackwell(gpu, span, is_small):
    whole = rows(span // 16)
    ends = np.s_[:: len(whole) - 1]  # two rows that span all of it, as a slice of qkv does
    out = scaled(upload(whole)[ends], mapped=True)
    (launched,) = gpu.launches
    assert is_marked_large(launched.arguments[1]) != (is_small and int(os.environ["GPU_DOUBLE"]) >= 100)
    assert np.array_equal(out.get(), 2 * whole[ends])


@pytest.mark.parametrize("device", [0, 1])
def test_a_callers_green_context_is_used_on_its_device_and_stays_current(gpu, new_engine, device):
    """The first call of a thread also starts a launcher, loads a module, encodes a map and allocates counters."""
    with cupy.cuda.Device(device):
        x, stream = upload(rows()), cupy.cuda.Stream()
    green = gpu.new_green_context(0)
    gpu_launcher.cache_clear()

    def call_twice():
        gpu.ctxSetCurrent(green)
        for _ in range(2):
            out = scaled(x, mapped=True, stream=stream, engine=new_engine)
            assert gpu.ctxGetCurrent() == green
        return out

    with ThreadPoolExecutor(1) as pool:
        out = pool.submit(call_twice).result()
    assert [launched.context for launched in gpu.launches] == [gpu.primary_contexts[1] if device else green] * 2
    assert np.array_equal(out.get(), 2 * rows())
