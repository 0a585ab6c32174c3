"""The GPU check's tests: what is collected, and what a kernel that faults or hangs costs."""

import json
import subprocess
import sys

import pytest

from benchmarks import gpu_check, pytest_log
from tests.runtime.double.command import on_double

TROUBLE = """
import ctypes, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pytest, xqajit
from tests.gpu.arrays import upload
from tests.runtime.double.hooks import GPU
from tests.runtime.probe import rows, scaled
from xqajit.jit import nvrtc

pytestmark = pytest.mark.on_gpu
ILLEGAL_ADDRESS = 700
X = upload(rows())
scaled(X)

def test_faults():
    GPU.error = ILLEGAL_ADDRESS
    scaled(X)

def test_after_a_fault():
    assert np.array_equal(scaled(X).get(), 2 * rows())

def test_faults_after_its_last_call():
    GPU.error = ILLEGAL_ADDRESS

def test_hangs_with_the_gil():
    ctypes.PyDLL(None).sleep(600)

def test_compiles_for_longer_than_the_limit(tmp_path, monkeypatch):
    compile_source = nvrtc.compile_source
    monkeypatch.setattr(nvrtc, "compile_source", lambda *given: time.sleep(6) or compile_source(*given))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda arch: xqajit.Engine(tmp_path).compile(xqajit.MergeSpec(), arch), ["sm_80", "sm_90"]))

def test_hangs_after_a_compile(tmp_path):
    xqajit.Engine(tmp_path).compile(xqajit.MergeSpec(), "sm_80")
    time.sleep(600)

def test_after_a_hang():
    assert np.array_equal(scaled(X).get(), 2 * rows())
"""


def stage_of_tests(tmp_path, *arguments):
    outcomes = tmp_path / "outcomes.jsonl"
    return gpu_check.stages(tmp_path, [], [*map(str, arguments)], [], outcomes)[1], outcomes


@pytest.mark.slow
def test_a_fault_or_a_hang_costs_one_test_and_a_compile_none(tmp_path):
    (tmp_path / "test_trouble.py").write_text(TROUBLE)
    stage, outcomes = stage_of_tests(tmp_path, tmp_path / "test_trouble.py", "-n1", "--test-seconds=4")
    done = on_double(tmp_path, *stage.command, "-o", "markers=on_gpu")
    result = pytest_log.summarise(outcomes, {"status": "failed", "log": done.stdout}, [])
    assert done.returncode == 1 and result["counts"] == {"FAILED": 4, "PASSED": 3}, done.stdout + done.stderr
    texts = {test.partition("::test_")[2]: text for test, text in result["tracebacks"].items()}
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in texts["faults"] and "scaled(X)" in texts["faults"]
    assert "context unusable: cudaErrorIllegalAddress" in texts["faults_after_its_last_call"]
    for name in "hangs_with_the_gil", "hangs_after_a_compile":
        assert "Timeout" in texts[name] and f"in test_{name}" in texts[name]


def test_a_traceback_outlives_a_run_that_is_killed(tmp_path):
    tests = "def test_wrong(): assert 6 * 7 == 41\ndef test_killed(): os.kill(os.getpid(), 9)"
    (tmp_path / "test_it.py").write_text(f"import os, pytest\npytestmark = pytest.mark.on_gpu\n{tests}")
    stage, outcomes = stage_of_tests(tmp_path, tmp_path, "-n0", "-o", "markers=on_gpu")
    ran = gpu_check.Started(stage, gpu_check.child_variables([]), tmp_path).finish(60)
    with outcomes.open("a") as file:
        file.write(json.dumps({"test": "cut short"})[:9])
    result = pytest_log.summarise(outcomes, ran, [])
    (text,) = result["tracebacks"].values()
    assert result["status"] == "failed" and "6 * 7" in text and "6 * 7" not in ran["log"]


@pytest.mark.slow
def test_only_files_without_gpu_tests_are_left_out(tmp_path):
    def collected(*command):
        done = subprocess.run(command, cwd=gpu_check.ROOT, capture_output=True, text=True, check=True)
        return sorted(line for line in done.stdout.splitlines() if "::" in line)

    listing = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider"]
    kept = collected(*listing, "-p", "benchmarks.pytest_plugin", f"--outcomes={tmp_path / 'outcomes'}")
    on_gpu = collected(*listing, "-m", "on_gpu")
    assert len(on_gpu) > 600 and set(on_gpu) <= set(kept)
    assert {test.partition("::")[0] for test in kept} == {test.partition("::")[0] for test in on_gpu}
