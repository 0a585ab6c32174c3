"""Engines for kernel tests. They share one compile cache."""

from pathlib import Path

import pytest

import xqajit

KERNELS = Path(__file__).parent.parent / "cache" / "kernels"


@pytest.fixture(scope="session")
def emulated():
    """emulated(arch, sm_count) is an engine that runs on the emulator even where there is a GPU."""

    def make(arch="sm_90a", sm_count=2):
        return xqajit.Engine(cache_dir=KERNELS, emulator=xqajit.Emulator(arch, sm_count=sm_count))

    return make


@pytest.fixture(scope="session")
def engine(emulated):
    """Runs calls on NumPy arrays."""
    return emulated()
