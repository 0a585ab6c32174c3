"""torch's side of a launch. Its CPU build has no CUDA tensors, so a subclass lends a CuPy array's address."""

from contextlib import contextmanager

import cupy
import numpy as np
import pytest

from tests.gpu.arrays import upload
from tests.runtime.probe import rows, scaled
from xqajit.runtime.libraries import LIBRARY_OF

torch = pytest.importorskip("torch")


class CudaTensor(torch.Tensor):
    device = torch.device("cuda", 0)

    @classmethod
    def over(cls, array):
        tensor = torch.from_numpy(np.empty(array.shape, array.dtype)).as_subclass(cls)
        tensor.array = array
        return tensor

    def data_ptr(self):
        return self.array.data.ptr


@pytest.fixture
def streams(monkeypatch):
    """torch's stack of current streams, and the stream that each allocation was made on."""
    current, allocated_on = [0], []

    def empty(*shape, dtype, device):
        assert device == CudaTensor.device
        allocated_on.append(current[-1])
        with cupy.cuda.Stream.null:
            return CudaTensor.over(cupy.empty(shape, str(dtype).removeprefix("torch.")))

    @contextmanager
    def on(stream):
        current.append(stream)
        yield
        current.pop()

    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: current[-1], raising=False)
    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda stream_ptr, device: stream_ptr)
    monkeypatch.setattr(torch.cuda, "default_stream", lambda device: 0)
    yield current, allocated_on
    del LIBRARY_OF[CudaTensor]


def test_torchs_stream_counts_and_results_are_allocated_on_the_one_that_runs(gpu, streams, new_engine):
    (current, allocated_on), x = streams, CudaTensor.over(upload(rows()))
    torchs, cupys, given = (cupy.cuda.Stream() for _ in range(3))
    current.append(torchs.ptr)
    with cupys:
        outs = [scaled(x, stream=stream, engine=new_engine) for stream in (None, given, 0)]
    assert [launched.stream for launched in gpu.launches] == [torchs.ptr, given.ptr, 0]
    assert allocated_on == [torchs.ptr] * 2 + [given.ptr] * 2 + [0] * 2  # the result and scratch
    assert all(isinstance(out, CudaTensor) and np.array_equal(out.array.get(), 2 * rows()) for out in outs)


@pytest.mark.parametrize("torch_captures", [True, False])
def test_scratch_is_held_only_for_a_capture_that_torch_does_not_know(gpu, streams, new_engine, torch_captures):
    (current, allocated_on), stream = streams, cupy.cuda.Stream()
    x, out = CudaTensor.over(upload(rows())), CudaTensor.over(upload(rows()))
    current.append(stream.ptr if torch_captures else 0)
    stream.begin_capture()
    for _ in range(3):
        scaled(x, out=out, stream=stream, engine=new_engine)
    stream.end_capture()
    assert len(allocated_on) == (3 if torch_captures else 1)
