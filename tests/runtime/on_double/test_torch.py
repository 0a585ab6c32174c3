"""torch's side of a launch. Its CPU build has no CUDA tensors, so a subclass lends a CuPy array's address."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cupy
import numpy as np
import pytest

from tests.gpu.arrays import upload
from tests.runtime.probe import rows, scaled
from xqajit.ops.rwkv_mix.products import ordered_on
from xqajit.runtime.libraries import LIBRARY_OF
from xqajit.runtime.streams import PER_THREAD_STREAM

torch = pytest.importorskip("torch")


class CudaTensor(torch.Tensor):
    device, is_cuda = torch.device("cuda", 0), True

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
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "native")
    monkeypatch.setattr(
        torch.cuda, "is_current_stream_capturing", lambda: cupy.cuda.runtime.streamIsCapturing(current[-1])
    )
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


@pytest.mark.parametrize("is_current", [False, True])
def test_threads_on_the_per_thread_stream_allocate_from_pools_of_their_own(gpu, streams, new_engine, is_current):
    (current, allocated_on), x = streams, CudaTensor.over(upload(rows()))
    current.append(PER_THREAD_STREAM * is_current)
    options = {"stream": None if is_current else PER_THREAD_STREAM, "engine": new_engine}
    scaled(x, **options)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(scaled, x, **options).result()
    scaled(x, **options)
    ours, theirs = allocated_on[0], allocated_on[2]
    assert allocated_on == [ours] * 2 + [theirs] * 2 + [ours] * 2 and len({ours, theirs, 0, PER_THREAD_STREAM}) == 4
    assert {launched.stream for launched in gpu.launches} == {PER_THREAD_STREAM}


def test_a_thread_takes_over_the_pool_of_one_that_has_ended_and_waits_for_its_work(gpu, streams, new_engine):
    (_, allocated_on), x = streams, CudaTensor.over(upload(rows()))
    for _ in range(5):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(scaled, x, stream=PER_THREAD_STREAM, engine=new_engine).result()
    (own,) = set(allocated_on)
    handover = [(own, "after", PER_THREAD_STREAM), (PER_THREAD_STREAM, "after", own)]
    assert [wait for wait in gpu.waits if wait in handover][-9:] == [*handover * 4, handover[0]]


@pytest.mark.parametrize(
    "change", [("get_allocator_backend", lambda: "cudaMallocAsync"), ("is_current_stream_capturing", lambda: True)]
)
def test_a_pool_that_follows_the_real_stream_is_given_it(streams, new_engine, monkeypatch, change):
    current, allocated_on = streams
    current.append(PER_THREAD_STREAM)
    monkeypatch.setattr(torch.cuda, *change)
    scaled(CudaTensor.over(upload(rows())), engine=new_engine)
    assert set(allocated_on) == {PER_THREAD_STREAM}


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_a_blocks_products_run_on_the_threads_own_pool_in_the_streams_order(gpu, streams):
    (current, _), x = streams, CudaTensor.over(upload(rows()))
    gpu.waits.clear()
    with ordered_on(x, PER_THREAD_STREAM):
        own = current[-1]
        assert own > PER_THREAD_STREAM and gpu.waits == [(own, "after", PER_THREAD_STREAM)]
    assert gpu.waits[1:] == [(PER_THREAD_STREAM, "after", own)]
