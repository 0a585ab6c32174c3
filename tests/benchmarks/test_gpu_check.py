"""The GPU check: its stages, its time limit, and a rehearsal on the GPU double."""

import json
import os
import subprocess
import sys
import time

import pytest

from benchmarks import gpu_check
from benchmarks.gpu_check import Stage
from tests.runtime.double.command import run_on_double


def run_stage(tmp_path, name, *command, seconds=60, results=None):
    stage = Stage(name, 1, [str(part) for part in command], results)
    return gpu_check.run_stage(stage, seconds, gpu_check.child_variables(None), tmp_path / "log")


def test_a_stage_that_runs_out_of_time_keeps_what_it_had(tmp_path):
    results, started = tmp_path / "partial.json", time.monotonic()
    script = 'echo so far; echo \'{"rows": [1]}\' > "$0"; sleep 60'
    result = run_stage(tmp_path, "bench", "sh", "-c", script, results, seconds=1, results=results)
    assert (result["status"], result["log"], result["results"]) == ("timed out", "so far\n", {"rows": [1]})
    assert time.monotonic() - started < 30


def test_a_missing_tool_is_reported(tmp_path):
    assert run_stage(tmp_path, "memcheck", tmp_path / "absent")["status"] == "not run"


@pytest.mark.parametrize(
    ("other", "status"),
    [
        ("import an_optional_package", "passed"),
        ("import xqajit.mistyped", "failed"),
        ("import pytest\n@pytest.mark.on_gpu\ndef test_wrong(): assert 0", "failed"),
    ],
)
def test_only_a_missing_optional_package_is_forgiven(tmp_path, other, status):
    (tmp_path / "test_right.py").write_text("import pytest\n@pytest.mark.on_gpu\ndef test_right(): pass")
    (tmp_path / "test_other.py").write_text(other)
    (tests,) = [stage for stage in gpu_check.stages(tmp_path, [str(tmp_path)], []) if stage.name == "tests"]
    result = run_stage(tmp_path, "tests", *tests.command, "-n0", "-o", "markers=on_gpu")
    assert (result["status"], result["counts"]["PASSED"], len(result["failed"])) == (status, 1, status == "failed")


def test_without_a_gpu_it_says_so_at_once(tmp_path):
    output = tmp_path / "check.json"
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--output", output]
    done = subprocess.run(command, cwd=gpu_check.ROOT, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, timeout=60)
    machine, *later = json.loads(output.read_text())["stages"].values()
    assert done.returncode == 1 and "driver" in machine["log"] and later == [{"status": "not run"}] * 4


@pytest.mark.slow
def test_rehearsal_on_the_double(tmp_path):
    output = tmp_path / "check.json"
    options = [
        "--stage=tests",
        "--stage=bench",
        "--test=tests/runtime/test_arrays.py",
        "--bench=--small",
        "--bench=rope",
    ]
    run_on_double(tmp_path, sys.executable, "-m", "benchmarks.gpu_check", "--output", output, *options)
    stages = json.loads(output.read_text())["stages"]
    assert [stage["status"] for stage in stages.values()] == ["passed"] * 3
    assert stages["tests"]["counts"]["PASSED"] > 10 and stages["bench"]["results"]["rows"][0]["status"] == "ok"


@pytest.mark.slow
def test_what_the_sanitizer_watches_runs_on_the_double(tmp_path):
    assert "wgmma" in run_on_double(tmp_path, sys.executable, "-m", "benchmarks.edge_cases")


@pytest.mark.slow
def test_the_demo_runs_on_the_double(tmp_path):
    assert "ran on:   GPU double" in run_on_double(tmp_path, sys.executable, "examples/demo.py")
