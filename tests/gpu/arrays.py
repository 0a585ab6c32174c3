"""Moving NumPy arrays to the GPU and back, and capturing graphs, in each library's own way."""

from contextlib import contextmanager

import numpy as np
import pytest

from xqajit import dtypes


def upload(host):
    import cupy

    device = cupy.empty(host.shape, host.dtype)
    device.set(np.ascontiguousarray(host))
    return device


class CuPy:
    upload = staticmethod(upload)

    def __init__(self):
        self._cuda = pytest.importorskip("cupy").cuda
        self.wait = self._cuda.runtime.deviceSynchronize

    def overwrite(self, device, host):
        device.set(host)

    def download(self, device):
        return device.get()

    def stream(self):
        return self._cuda.Stream(non_blocking=True)

    def on(self, stream):
        return stream

    def capture(self, stream, call):
        """The graph's replay function and the call's result."""
        with stream:
            stream.begin_capture(self._cuda.runtime.streamCaptureModeGlobal)
            try:
                result = call()
            finally:
                graph = stream.end_capture()
        return graph.launch, result


class Torch:
    def __init__(self):
        torch = self._torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("this build of torch has no CUDA")
        self.wait, self.stream, self.on = torch.cuda.synchronize, torch.cuda.Stream, torch.cuda.stream

    def upload(self, host):
        raw = self._torch.from_numpy(np.ascontiguousarray(host).view(np.uint8))
        return raw.cuda().view(getattr(self._torch, host.dtype.name))

    def overwrite(self, device, host):
        device.copy_(self.upload(host))

    def download(self, device):
        return device.view(self._torch.uint8).cpu().numpy().view(dtypes.NUMPY[dtypes.name_of(device.dtype)])

    def capture(self, stream, call):
        graph = self._torch.cuda.CUDAGraph()
        with self._torch.cuda.graph(graph, stream=stream):
            result = call()
        return graph.replay, result


@contextmanager
def settled(library):
    """The block starts after all earlier work on the GPU, and ends after its own."""
    library.wait()
    yield
    library.wait()
