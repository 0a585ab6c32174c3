"""What reaches the driver: arguments, device, stream and tensor maps."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import cupy
import ml_dtypes
import numpy as np
import pytest
from cuda.bindings import driver

import xqajit
from tests.gpu.arrays import upload
from tests.runtime.probe import SHARED_BYTES, bound, program, rows, scaled
from tests.runtime.producer import Producer
from xqajit.emulator import TensorMap
from xqajit.jit.arch import Arch
from xqajit.runtime.devices import present_archs, probe
from xqajit.runtime.gpu import GpuLauncher, gpu_launcher
from xqajit.runtime.libraries import LIBRARY_OF


def test_a_kernel_loads_on_a_python_without_memfd_create(gpu, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    loaded = len(gpu.functions)
    GpuLauncher(0).load(program(Arch(90), False))
    assert len(gpu.functions) == loaded + 1


def test_the_struct_is_passed_by_value(gpu):
    host = rows(6)
    x = upload(host)[::-2]
    out = scaled(x, 1.5)
    (launched,) = gpu.launches
    assert (launched.params["x"], launched.params["out"], launched.params["scale"]) == (x.data.ptr, out.data.ptr, 1.5)
    assert launched.params["strides"].tolist() == [-8, 4]
    assert (launched.grid, launched.shared_bytes) == ((3, 1, 1), SHARED_BYTES)
    assert launched.function.shared_limit == SHARED_BYTES > 48 * 1024
    assert isinstance(out, cupy.ndarray) and np.array_equal(out.get(), 1.5 * host[::-2])


def test_the_default_stream_is_cupys_current_one(gpu):
    x, stream = upload(rows()), cupy.cuda.Stream()
    scaled(x)
    with stream:
        scaled(x)
    assert [launched.stream for launched in gpu.launches] == [0, stream.ptr]


@pytest.mark.parametrize("form", [lambda stream: stream, lambda stream: stream.ptr, lambda s: driver.CUstream(s.ptr)])
def test_a_stream_may_be_given(gpu, form):
    stream = cupy.cuda.Stream()
    scaled(upload(rows()), stream=form(stream))
    assert gpu.launches[0].stream == stream.ptr and cupy.cuda.get_current_stream().ptr == 0


def test_the_launch_goes_to_the_arrays_device_and_leaves_the_current_one(gpu):
    with cupy.cuda.Device(1):
        x = upload(rows())
    out = scaled(x)
    assert gpu.launches[0].function.device == out.device.id == 1 and cupy.cuda.runtime.getDevice() == 0
    assert np.array_equal(out.get(), 2 * rows())


def test_arrays_in_different_places_are_refused(gpu):
    with cupy.cuda.Device(1):
        far = upload(rows())
    with pytest.raises(xqajit.InputError, match="x is on GPU 0 and out on GPU 1"):
        scaled(upload(rows()), out=far)
    with pytest.raises(xqajit.InputError, match="x is on the host and out on GPU 1"):
        scaled(rows(), out=far)
    assert not gpu.launches


def test_no_call_waits_for_the_callers_work(gpu):
    x, stream = upload(rows()), cupy.cuda.Stream()
    gpu.waits.clear()
    scaled(x, stream=stream)
    assert not {0, stream.ptr, "device", "copy", "event"} & set(gpu.waits)


def test_a_tensor_map_is_encoded_once_for_each_array_even_in_a_new_thread(gpu):
    first, second = upload(rows(5)), upload(rows(5))
    scaled(first, mapped=True)
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(lambda x: scaled(x, mapped=True), [second, first]))
    maps = [launched.arguments[1] for launched in gpu.launches]
    assert maps[0] == maps[2] != maps[1]
    assert gpu.tensor_map_in(maps[1]) == TensorMap(second.data.ptr, 4, (4, 5), (16,), (4, 1), 32)


def test_a_thread_without_a_context_can_start_a_launcher_and_load(gpu):
    fresh, before = replace(program(Arch(90), False), key="fresh"), len(gpu.functions)
    for work in partial(GpuLauncher, 0), partial(gpu_launcher(0).load, fresh):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work).result()
    assert len(gpu.functions) == before + 1


def test_a_new_thread_gets_a_context_for_its_first_launch(gpu):
    launch = bound(upload(rows()))
    launch()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(launch).result()
    assert len(gpu.launches) == 2


def test_a_launch_that_the_driver_refuses_is_a_device_error(monkeypatch, new_engine):
    too_wide = replace(program(Arch(90), False), threads=2048)
    monkeypatch.setattr("tests.runtime.probe.program", lambda arch, mapped: too_wide)
    with pytest.raises(xqajit.DeviceError, match=r"launching probe on GPU 0, .* CUDA_ERROR_INVALID_VALUE"):
        scaled(upload(rows()), engine=new_engine)


def test_modules_are_told_apart_and_leave_no_open_file(gpu):
    launcher, before = gpu_launcher(0), (len(gpu.functions), len(os.listdir("/proc/self/fd")))
    programs = [replace(program(Arch(90), False), key=f"copy {index}") for index in range(5)]
    for each in programs * 2:
        launcher.load(each)
    assert (len(gpu.functions) - 5, len(os.listdir("/proc/self/fd"))) == before


def test_a_module_that_the_driver_refuses_is_a_device_error(monkeypatch):
    def refuse(path):
        raise RuntimeError("CUDA_ERROR_INVALID_IMAGE")

    monkeypatch.setattr(cupy, "RawModule", refuse)
    assert issubclass(cupy.cuda.driver.CUDADriverError, RuntimeError)
    with pytest.raises(xqajit.DeviceError, match=r"loading probe on GPU 0 failed.*doctor"):
        gpu_launcher(0).load(replace(program(Arch(90), False), key="refused"))


@pytest.mark.parametrize("wrap", [lambda array: array, Producer])
def test_bfloat16_is_read_and_allocated(wrap):
    array = wrap(cupy.empty((3, 8), ml_dtypes.bfloat16))
    library = LIBRARY_OF[type(array)]
    view, device = library.view("x", 0, *library.inspect(array, lambda: 0))
    assert (view.dtype, view.strides, device) == ("bfloat16", (8, 1), 0)
    assert library.allocator((2,), "bfloat16", 0)(0).dtype == ml_dtypes.bfloat16


def test_gpus_are_found_unless_they_are_hidden(monkeypatch):
    assert probe() == (13000, ["sm_90", "sm_90"], "") and present_archs() == ["sm_90"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert probe.__wrapped__() == (13000, [], "the driver offers no GPU: CUDA_ERROR_NO_DEVICE")
