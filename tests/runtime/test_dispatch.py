"""Recipes, bound calls, threads, forks, and a machine without CuPy or a home."""

import gc
import multiprocessing
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xqajit
from tests.runtime import probe
from tests.runtime.probe import bound, rows, scaled
from xqajit.jit.recent import Recent
from xqajit.runtime.arguments import split
from xqajit.runtime.cupy_import import import_cupy
from xqajit.runtime.devices import present_archs


def test_checks_run_once_for_each_signature_and_new_addresses_are_used(emulated, monkeypatch):
    prepared, prepare, engine = [], probe._prepare, emulated()
    monkeypatch.setattr(probe, "_prepare", lambda call, **given: prepared.append(given) or prepare(call, **given))
    for seed, scale, count in [(0, 2.0, 3), (1, 2.0, 3), (2, 3.0, 3), (3, 2.0, 4), (4, 2.0, 3), (5, 2.0, 7)]:
        assert np.array_equal(scaled(rows(count, seed), scale, engine=engine), scale * rows(count, seed))
    assert len(prepared) == 3


def test_new_signatures_push_out_only_idle_ones(emulated, monkeypatch):
    prepared, engine, x = [], emulated(), rows()
    monkeypatch.setattr(probe, "_prepare", lambda call, scale, **given: prepared.append(scale))
    engine._recipes = Recent(8)
    for passing in range(1, 100):
        for scale in -1.0, -2.0, float(passing):
            scaled(x, scale, engine=engine)
    assert prepared == [-1, -2, *range(1, 100)]
    for scale in 96.0, 97.0, 98.0, 99.0, 90.0:
        scaled(x, scale, engine=engine)
    assert prepared[101:] == [90]


def test_all_that_a_check_may_look_at_is_in_the_signature():
    whole = np.zeros((4, 8), np.float32)
    arrays = [whole[:2, :4], whole[:3, :4], whole[::2, :4], whole[:2, 1:5], whole[:2, :4].view(np.int32)]
    values = [*arrays, [arrays[0]], [arrays[0], None], 1, 1.0, True, None]
    assert len({split({"x": value})[:2] for value in values}) == len(values)
    assert split({"x": whole[:2]})[:2] == split({"x": whole[2:]})[:2] != split({"y": whole[:2]})[:2]


def test_a_call_keeps_no_array_alive(engine):
    x = rows()
    watched = [weakref.ref(x), weakref.ref(scaled(x, engine=engine))]
    del x
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


def test_a_bound_call_sees_new_contents_and_keeps_its_arrays():
    x = rows()
    launch, watched = bound(x), weakref.ref(x)
    first = launch()
    x[:] = rows(seed=1)
    del x
    assert launch() is first and np.array_equal(first, 2 * rows(seed=1)) and watched() is not None


def test_a_kernel_refuses_arguments_that_need_another(engine):
    kernel, rope = engine.kernel(xqajit.RopeSpec(8, "float16")), xqajit.Rope(8)
    x, positions = np.ones((1, 1, 8), np.float16), np.zeros(1, np.int32)
    assert np.array_equal(kernel.bind(x, positions, rope)(), x)
    with pytest.raises(xqajit.InputError, match="built for dtype='float16'"):
        kernel.bind(x.astype(np.float32), positions, rope)
    with pytest.raises(xqajit.InputError, match="engine= cannot be given"):
        kernel(x, positions, rope, engine=engine)


def test_threads_share_an_engine(engine):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: scaled(rows(2 + seed % 3, seed), engine=engine), range(24)))
    assert all(np.array_equal(out, 2 * rows(2 + seed % 3, seed)) for seed, out in enumerate(results))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_inherits_an_engine(emulated):
    engine = emulated()
    scaled(rows(), engine=engine)

    def serve():
        assert all(np.array_equal(scaled(rows(count), engine=engine), 2 * rows(count)) for count in (3, 5))

    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_counter_that_is_left_set_is_a_fault(emulated, monkeypatch):
    monkeypatch.setattr(probe, "SOURCE", probe.SOURCE.replace("gridDim.x - 1);", "99);"))
    monkeypatch.setattr(probe, "program", probe.program.__wrapped__)
    with pytest.raises(xqajit.KernelFault, match="counter"):
        scaled(rows(), engine=emulated())


def test_without_cupy_a_launch_names_the_extras(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(xqajit.DeviceError, match=r"cu13.*cu12"):
        import_cupy.__wrapped__()


def test_without_a_driver_nothing_falls_back_to_the_host():
    from xqajit.runtime.gpu import gpu_launcher

    if present_archs():
        pytest.skip("there is a GPU")
    with pytest.raises(xqajit.DeviceError):
        gpu_launcher(0)


def test_cupy_is_imported_without_a_writable_home():
    pytest.importorskip("cupy")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("CUPY")}
    program = "from xqajit.runtime.cupy_import import import_cupy; import_cupy()"
    subprocess.run([sys.executable, "-c", program], env=variables | {"HOME": f"{os.devnull}/home"}, check=True)
