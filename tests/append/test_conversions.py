"""Every input of the 8-bit conversions, in the bit arithmetic of sm_80 and with the instructions of later chips."""

import ml_dtypes
import numpy as np
import pytest

import xqajit
from xqajit import dtypes
from xqajit.emulator import Buffer
from xqajit.jit import nvrtc
from xqajit.jit.arch import Arch
from xqajit.jit.render import environment

WIDEN = """
{% include "common/base.cuh" %}
{% include "common/numbers.cuh" %}
extern "C" __global__ void widen(float2* out) {
  const u32 pair = blockIdx.x * 1024 + threadIdx.x;
  out[pair] = unpack2<{{ types[0] | cuda }}>(pair);
}
"""


def stored(engine, values, kv_dtype, scale):
    tokens = values.reshape(-1, 512)
    cache = np.zeros((1, *tokens.shape), dtypes.NUMPY[kv_dtype])
    xqajit.append_mla(tokens[:, :256], tokens[:, 256:], cache, np.arange(len(tokens)), kv_scale=scale, engine=engine)
    return cache.ravel()


def assert_same(got, want):
    """Signs of zero included, and any NaN for a NaN."""
    got, want = got.astype(np.float32), want.astype(np.float32)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("kv_dtype", dtypes.FP8)
@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_every_16_bit_value_rounds_to_nearest_and_saturates(emulated, arch, kv_dtype, dtype):
    values, fp8 = np.arange(2**16, dtype=np.uint16).view(dtypes.NUMPY[dtype]), dtypes.NUMPY[kv_dtype]
    largest = np.float32(ml_dtypes.finfo(fp8).max)
    for scale in 1.0, 0.3:  # the quotients fill all of float32's bits
        with np.errstate(all="ignore"):
            want = np.clip(values.astype(np.float32) / np.float32(scale), -largest, largest).astype(fp8)
        assert_same(stored(emulated(arch), values, kv_dtype, scale), want)


def test_every_16_bit_value_to_int8(emulated):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        want = np.clip(np.nan_to_num(np.rint(values)), -128, 127).astype(np.int8)
    np.testing.assert_array_equal(stored(emulated(), values, "int8", 1.0), want)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("kv_dtype", dtypes.QUANTIZED)
def test_every_pair_of_bytes_widens_exactly(arch, kv_dtype):
    source = environment().from_string(WIDEN).render(arch=Arch.parse(arch), types=[kv_dtype])
    out = np.empty(2**17, np.float32)
    xqajit.Emulator(arch).launch(
        nvrtc.compile_source(source, Arch.parse(arch)).ptx,
        grid=(64, 1, 1),
        threads=1024,
        shared_bytes=0,
        params=[np.uint64(out.ctypes.data).tobytes()],
        buffers=[Buffer("out", out.ctypes.data, out.shape, out.strides, 4, True, False)],
    )
    assert_same(out, np.arange(2**16, dtype=np.uint16).view(dtypes.NUMPY[kv_dtype]))
