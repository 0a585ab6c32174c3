"""Runs the code that needs a GPU on the double, each suite in a process of its own."""

import sys

import pytest

from tests.runtime.double.command import run_on_double


@pytest.mark.parametrize("suite", ["tests/runtime/on_double", pytest.param("tests/gpu", marks=pytest.mark.slow)])
def test_suite_passes_on_the_double(tmp_path, suite):
    printed = run_on_double(tmp_path, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", suite)
    assert " passed" in printed


def test_tensor_maps_on_blackwell(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_DOUBLE", "100")
    chosen = ["tests/runtime/on_double/test_driver_faults.py", "-k", "tensor_map"]
    assert " passed" in run_on_double(tmp_path, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen)


@pytest.mark.slow
def test_what_needs_hopper_is_skipped_on_other_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_DOUBLE", "80")
    chosen = ["tests/attention", "tests/gpu", "-m", "on_gpu", "-k", "wgmma or (sweeps_cases and prefill)"]
    printed = run_on_double(tmp_path, sys.executable, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", *chosen)
    assert "needs Hopper" in printed
