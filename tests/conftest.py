"""Engines for kernel tests. They share one compile cache."""

import os
from pathlib import Path

import pytest

import xqajit
from xqajit.runtime.devices import present_archs

# The variable is set for the default engine too, and for child processes.
KERNELS = Path(os.environ.setdefault("XQAJIT_CACHE_DIR", str(Path(__file__).parent.parent / "cache" / "kernels")))


def pytest_collection_modifyitems(items):
    """`-m on_gpu` selects what runs on a GPU where there is one."""
    for item in items:
        if {"engine", "gpu_engine"} & set(item.fixturenames):
            item.add_marker("on_gpu")


@pytest.fixture(scope="session")
def emulated():
    """emulated(arch, sm_count) is an engine that runs on the emulator even where there is a GPU."""

    def make(arch="sm_90a", sm_count=2):
        return xqajit.Engine(cache_dir=KERNELS, emulator=xqajit.Emulator(arch, sm_count=sm_count))

    return make


@pytest.fixture(scope="session")
def engine(emulated):
    """Runs calls on host arrays: on the GPU where there is one, and else on the emulator."""
    if not present_archs():
        return emulated()
    from xqajit.sweep.mirror import MirrorEngine

    return MirrorEngine(cache_dir=KERNELS)


@pytest.fixture(scope="session")
def gpu_engine():
    """An ordinary engine, for tests that bring device arrays."""
    if not present_archs():
        pytest.skip("needs a GPU")
    return xqajit.Engine(cache_dir=KERNELS)


@pytest.fixture(scope="session", params=[None, 1], ids=["all SMs", "one SM"])
def mirrored(gpu_engine, request):
    """Runs host arrays on the GPU. A small case leaves a block of a whole GPU too few tiles to refill a stage."""
    from xqajit.sweep.mirror import MirrorEngine

    return MirrorEngine(cache_dir=KERNELS, sm_count=request.param)
