"""The engine that takes host arrays to a GPU and back."""

import struct

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, sample, small
from tests.runtime import probe
from tests.runtime.probe import rows, scaled
from xqajit.sweep.mirror import MirrorEngine


def test_the_suites_engine_goes_to_the_gpu(gpu, engine):
    assert isinstance(engine, MirrorEngine) and (engine.arch, engine.sm_count) == ("sm_90", 2)
    out = scaled(rows(), mapped=True, engine=engine)
    assert isinstance(out, np.ndarray) and np.array_equal(out, 2 * rows()) and len(gpu.launches) == 1


def test_grids_are_sized_for_the_sms_that_were_asked_for(gpu):
    for sm_count in (1, 132):
        check(sample(small(), [2500, 2000, 1500]), MirrorEngine(sm_count=sm_count))
    assert np.prod(gpu.launches[0].grid) <= 4 < np.prod(gpu.launches[-1].grid)


def test_strides_alignment_and_aliasing_are_kept(gpu, engine):
    whole = np.random.default_rng(0).standard_normal((6, 9), np.float32)
    x, out, expected = whole[::-1, 1:5], whole[:, 5:], whole.copy()
    expected[:, 5:] = 2 * x
    assert scaled(x, out=out, engine=engine) is out and np.array_equal(whole, expected)
    params = gpu.launches[0].params
    assert int(params["x"]) - int(params["out"]) == x.ctypes.data - out.ctypes.data
    assert params["x"] % 256 == x.ctypes.data % 256


def test_timing_repeats_the_launch_but_the_arrays_see_it_once(engine):
    x = rows()
    with engine.timing() as seconds:
        scaled(x, out=x, engine=engine)
    assert len(seconds) == 1 and seconds[0] > 0 and np.array_equal(x, 2 * rows())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scalars": struct.pack("<qqf4x", 4, 5, 2)}, "wrote outside out"),
        ({"written": frozenset()}, "may only read"),
    ],
)
def test_a_stray_write_is_a_fault(monkeypatch, change, message):
    step = probe.Step
    monkeypatch.setattr(probe, "Step", lambda **fields: step(**fields | change))
    with pytest.raises(xqajit.KernelFault, match=message):
        scaled(rows(), engine=MirrorEngine())
