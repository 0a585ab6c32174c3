"""Threads, ranks, forks, and lock holders that die or stop."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import xqajit
from tests.jit.test_store import made_up
from tests.jit.toy import ToySpec
from xqajit.jit import nvrtc, store
from xqajit.jit.threads import fork_waits

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def origin(factor=2, engine=None):
    return (engine or xqajit.Engine()).compile(ToySpec(factor), "sm_80").origin


def before_each_compile(monkeypatch, action):
    real = nvrtc.compile_source
    monkeypatch.setattr(nvrtc, "compile_source", lambda *arguments: (action(), real(*arguments))[1])


@contextmanager
def child(target):
    process = FORK.Process(target=target)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


@pytest.mark.parametrize("usable", [True, False])
def test_many_threads_compile_a_kernel_once(monkeypatch, usable):
    before_each_compile(monkeypatch, lambda: time.sleep(0.1))
    engine = xqajit.Engine(None if usable else os.devnull)
    with ThreadPoolExecutor(16) as pool:
        origins = sorted(pool.map(lambda _: origin(2, engine), range(16)))
    assert origins == ["compiled"] + ["memory"] * 15


def test_different_kernels_compile_side_by_side(monkeypatch):
    before_each_compile(monkeypatch, threading.Barrier(3, timeout=15).wait)
    engine = xqajit.Engine()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda factor: origin(factor, engine), (2, 3, 4))) == ["compiled"] * 3


def test_eight_ranks_compile_a_kernel_once(monkeypatch):
    before_each_compile(monkeypatch, lambda: time.sleep(0.3))
    with FORK.Pool(8) as pool:
        assert sorted(pool.map(origin, [2] * 8, chunksize=1)) == ["compiled"] + ["disk"] * 7


@pytest.mark.parametrize(("fate", "lines"), [(signal.SIGKILL, 0), (signal.SIGSTOP, 1)])
def test_a_lock_holder_that_dies_or_stops_costs_a_compile(monkeypatch, warned, fate, lines):
    monkeypatch.setattr(store, "COMPILE_WAIT_SECONDS", 0.3)

    def hold():
        before_each_compile(monkeypatch, lambda: os.kill(os.getpid(), fate))
        origin()

    with child(hold) as holder:
        os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        assert [origin(), origin()] == ["compiled", "disk"]
    assert len(warned()) == lines


def test_a_writer_that_stops_is_waited_for_once(monkeypatch, warned):
    monkeypatch.setattr(store, "WRITE_WAIT_SECONDS", 1)

    def stop_in_a_transaction(cache):
        with cache.transact():
            os.kill(os.getpid(), signal.SIGSTOP)

    with child(lambda: store.Store().update(stop_in_a_transaction)) as writer:
        os.waitid(os.P_PID, writer.pid, os.WSTOPPED | os.WNOWAIT)
        waits, cache = [], store.Store()
        for number in range(2):
            started = time.monotonic()
            cache.put(made_up(number))
            waits.append(time.monotonic() - started)
        assert waits[0] >= 1 > waits[1] and len(warned()) == 1
    assert [origin(), origin()] == ["compiled", "disk"]


def test_a_child_forked_during_a_compile_can_use_the_engine(monkeypatch):
    engine, started, forked = xqajit.Engine(), threading.Event(), FORK.Event()
    before_each_compile(monkeypatch, lambda: (started.set(), forked.wait(30)))

    def in_child():
        forked.set()
        assert [origin(2, engine), origin(3, engine)] == ["disk", "compiled"]

    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(origin, 2, engine)
        assert started.wait(30)
        with child(in_child) as process:
            process.join(30)
            assert process.exitcode == 0 and compiling.result() == "compiled"


def test_a_fork_waits_for_the_compiler():
    inside, steps = threading.Event(), []

    def compile_slowly():
        with fork_waits():
            inside.set()
            time.sleep(0.2)
            steps.append("compiled")

    threading.Thread(target=compile_slowly).start()
    assert inside.wait(30)
    with child(lambda: None):
        assert steps == ["compiled"]
