"""These tests run in a process of their own, which test_double.py starts."""

import os

import pytest

collect_ignore_glob = [] if "GPU_DOUBLE" in os.environ else ["*.py"]


@pytest.fixture
def gpu():
    from tests.runtime.double.hooks import GPU

    GPU.launches.clear()
    GPU.waits.clear()
    return GPU


@pytest.fixture
def new_engine(emulated):
    return emulated()
