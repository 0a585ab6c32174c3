"""How NumPy, torch and DLPack arrays are seen, and what is refused."""

import ctypes
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import xqajit
from tests.runtime.probe import rows, scaled
from tests.runtime.producer import Producer
from xqajit import dtypes
from xqajit.runtime.arguments import Viewed, split
from xqajit.runtime.libraries import HOST
from xqajit.runtime.streams import stream_handle

torch = pytest.importorskip("torch")


def view_of(array):
    viewed = Viewed({"x": array}, split({"x": array})[1])
    assert viewed.device == HOST
    return viewed.views[0]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(basic_indices((4, 5, 6), min_dims=1), st.permutations(range(3)), st.booleans())
def test_a_view_finds_every_element(index, order, through_dlpack):
    whole = np.arange(120, dtype=np.int32).reshape([(4, 5, 6)[order.index(axis)] for axis in range(3)])
    array = whole.transpose(order)[index]
    given_array = Producer(array) if through_dlpack else array
    view, address = view_of(given_array), split({"x": given_array})[3][0]
    offsets = [4 * int(np.dot(position, view.strides)) for position in np.ndindex(view.shape)]
    assert [ctypes.c_int32.from_address(address + offset).value for offset in offsets] == array.ravel().tolist()
    assert view.span == (min(offsets, default=0), max(offsets, default=-4) + 4)
    assert not offsets or address % view.address_alignment == 0


@pytest.mark.parametrize("name", dtypes.NUMPY)
def test_the_libraries_agree_on_every_type(name):
    numpy_type = dtypes.NUMPY[name]
    tensor = torch.empty((4, 32), dtype=getattr(torch, numpy_type.name))[::2, :16]
    views = {view_of(array) for array in (np.empty((4, 32), numpy_type)[::2, :16], tensor, Producer(tensor))}
    assert [(view.dtype, view.shape, view.strides) for view in views] == [(name, (2, 16), (64, 1))]


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class ProducerWithNamespace(Producer):
    def __array_namespace__(self):
        return SimpleNamespace(asarray=lambda array: ProducerWithNamespace(array.copy()))


@pytest.mark.parametrize(
    ("make", "kind", "unwrap"),
    [
        (np.asarray, np.ndarray, np.asarray),
        (torch.from_numpy, torch.Tensor, torch.Tensor.numpy),
        (OldProducer, np.ndarray, np.asarray),
        (ProducerWithNamespace, ProducerWithNamespace, lambda result: result.array),
    ],
)
def test_the_result_is_of_the_first_arguments_kind(engine, make, kind, unwrap):
    out = scaled(make(rows()), engine=engine)
    assert type(out) is kind and np.array_equal(unwrap(out), 2 * rows())


def test_libraries_may_be_mixed_and_strides_negative(engine):
    out = torch.zeros(3, 8)
    scaled(rows()[::-1], out=out[:, 4:], engine=engine)
    assert np.array_equal(out[:, 4:], 2 * rows()[::-1]) and not out[:, :4].any()


@pytest.mark.parametrize("wrap", [np.asarray, Producer])
def test_a_read_only_array_is_read_but_not_written(engine, wrap):
    frozen = rows()
    scaled(rows(), out=wrap(frozen), engine=engine)
    frozen.flags.writeable = False
    assert np.array_equal(scaled(wrap(frozen), engine=engine), 4 * rows())
    with pytest.raises(xqajit.InputError, match="out is read-only"):
        scaled(rows(), out=wrap(frozen), engine=engine)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [[1.0] * 4]}, "x must be a NumPy, CuPy, PyTorch or DLPack array"),
        ({"x": rows().astype(np.float64)}, "x has type float64"),
        ({"x": rows().astype(">f4")}, "x has type numpy.>f4"),
        ({"x": rows().astype(ml_dtypes.float8_e4m3)}, "x has type numpy.float8_e4m3"),
        ({"x": rows(4).T}, "x has a stride of 4 on its last axis"),
        ({"x": np.zeros(49, np.uint8)[1:].view(np.float32).reshape(3, 4)}, "x is not aligned"),
        ({"x": torch.zeros(3, 4, device="meta")}, "x is on meta"),
        ({"x": torch.zeros(3, 4).to_sparse()}, "x is not a plain strided array"),
        ({"out": torch.zeros(4).expand(3, 4)}, "out is broadcast"),
        ({"scale": 1e39}, "scale=1e.39 does not fit"),
        ({"stream": 7}, "the arrays are on the host"),
        ({"stream": "current"}, "stream='current' must be a CUDA stream"),
        ({"stream": -1}, "stream=-1 must be"),
        ({"engine": "cuda"}, "engine='cuda' must be"),
    ],
)
def test_what_cannot_be_taken_is_refused_by_name(engine, arguments, message):
    with pytest.raises(xqajit.InputError, match=message):
        scaled(**{"x": rows(), "engine": engine} | arguments)


@pytest.mark.parametrize(
    ("lazy", "message"),
    [
        (torch._neg_view(torch.ones(3, 4)), r"x is not a plain .* resolve_neg\(\)"),
        (torch._efficientzerotensor((3, 4)), "x has no memory"),
    ],
    ids=["negated", "zero"],
)
def test_a_lazy_tensor_is_refused_even_after_a_plain_one_of_its_layout(engine, lazy, message):
    scaled(torch.ones(3, 4), engine=engine)
    with pytest.raises(xqajit.InputError, match=message):
        scaled(lazy, engine=engine)


@pytest.mark.parametrize(
    "stream", [48, np.uint64(48), SimpleNamespace(cuda_stream=48), SimpleNamespace(__cuda_stream__=lambda: (0, 48))]
)
def test_a_streams_handle(stream):
    assert stream_handle(stream) == 48
