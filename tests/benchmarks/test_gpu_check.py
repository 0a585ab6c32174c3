"""The GPU check: its stages, its time limit, and a rehearsal on the GPU double."""

import json
import os
import subprocess
import sys
import time
import zipfile

import pytest

from benchmarks import gpu_check, pytest_log
from benchmarks.gpu_check import Stage
from tests.marks import slow
from tests.runtime.double.command import run_on_double


def run_stage(tmp_path, name, *command, seconds=60, results=None):
    stage = Stage(name, 1, [str(part) for part in command], results)
    return gpu_check.Started(stage, gpu_check.child_variables([]), tmp_path).finish(seconds)


def test_a_stage_that_runs_out_of_time_keeps_what_it_had(tmp_path):
    results, started = tmp_path / "partial.json", time.monotonic()
    script = 'echo so far; echo \'{"rows": [1]}\' > "$0"; sleep 60'
    result = run_stage(tmp_path, "bench", "sh", "-c", script, results, seconds=1, results=results)
    assert (result["status"], result["log"], result["results"]) == ("timed out", "so far\n", {"rows": [1]})
    assert time.monotonic() - started < 30


@pytest.mark.parametrize("module", ["gpu_check", "wheels"])
def test_it_starts_without_any_package(module):
    command = [sys.executable, "-S", "-m", f"benchmarks.{module}", "--help"]
    assert subprocess.run(command, cwd=gpu_check.ROOT, capture_output=True).returncode == 0


def test_a_background_stage_and_its_sessions_keep_to_half_the_cores(tmp_path):
    command = ["setsid", "--wait", sys.executable, "-c", "import os; print(len(os.sched_getaffinity(0)))"]
    cores, variables = len(os.sched_getaffinity(0)), gpu_check.child_variables([])
    for background, wanted in (True, -(-cores // 2)), (False, cores):
        stage = Stage("peers", 1, command, background=background)
        assert int(gpu_check.Started(stage, variables, tmp_path).finish(60)["log"]) == wanted


def test_a_missing_tool_is_reported(tmp_path):
    assert run_stage(tmp_path, "memcheck", tmp_path / "absent")["status"] == "not run"


ON_GPU = "import pytest\n@pytest.mark.on_gpu\ndef test_it(): "


@pytest.mark.parametrize(
    ("other", "arch", "status"),
    [
        slow(ON_GPU + "pass\nraise ImportError(\"No module named 'moto'\")", "sm_90", "passed"),
        slow(ON_GPU + "pass\nraise ImportError(\"No module named 'cupy'\")", "sm_90", "failed"),
        slow(ON_GPU + "assert 0", "sm_90", "failed"),
        (ON_GPU + "pytest.skip('needs Hopper')", "sm_80", "passed"),
        (ON_GPU + "pytest.skip('needs Hopper')", "sm_90", "failed"),
        slow(ON_GPU + "pytest.skip('needs tensor memory')", "sm_103", "failed"),
        slow(ON_GPU + "pytest.skip('needs a GPU')", "sm_80", "failed"),
        slow(ON_GPU + "pass\npytest.importorskip('torch.absent')", "sm_90", "failed"),
        slow("raise ImportError('no test here uses the GPU')", "sm_90", "passed"),
    ],
)
def test_only_what_is_expected_may_be_left_out(tmp_path, other, arch, status):
    (tmp_path / "test_right.py").write_text(ON_GPU + "pass")
    (tmp_path / "test_other.py").write_text(other)
    outcomes = tmp_path / "outcomes.jsonl"
    tests = gpu_check.stages(tmp_path, [], [str(tmp_path)], [], outcomes)[1]
    ran = run_stage(tmp_path, "tests", *tests.command, "-n0", "-o", "markers=on_gpu")
    result = pytest_log.summarise(outcomes, ran, gpu_check.expected_skips(f"The tests run on {arch} here"))
    assert (result["status"], result["counts"]["PASSED"]) == (status, 1)
    assert len(result["failed"] + result["unexpected skips"]) == (status == "failed")


def test_wheels_are_installed_as_files_and_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "ROOT", tmp_path)
    wheel, info = tmp_path / "peer-1-py3-none-any.whl", "peer-1.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("peer.py", "print(open(__file__).name)")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: peer\nVersion: 1\nRequires-Dist: absent")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        archive.writestr(f"{info}/RECORD", "")
    install, variables = gpu_check.stages(tmp_path, [wheel], [], [], tmp_path)[0], gpu_check.child_variables([wheel])
    first, second = (gpu_check.Started(install, variables, tmp_path).finish(60) for _ in range(2))
    assert (first["status"], second["status"], second["log"]) == ("passed", "passed", "")
    assert subprocess.run([sys.executable, "-c", "import peer"], env=variables).returncode == 0


def test_without_a_gpu_it_says_so_at_once(tmp_path):
    output = tmp_path / "check.json"
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--output", output]
    done = subprocess.run(command, cwd=gpu_check.ROOT, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, timeout=60)
    machine, *later = json.loads(output.read_text())["stages"].values()
    assert done.returncode == 1 and "driver" in machine["log"] and later == [{"status": "not run"}] * 5


@pytest.mark.slow
def test_rehearsal_on_the_double(tmp_path):
    output = tmp_path / "check.json"
    options = [
        "--stage=tests",
        "--stage=peers",
        "--stage=bench",
        "--test=tests/runtime/test_arrays.py",
        "--bench=--small",
        "--test=tests/attention/test_properties.py::test_any_combination_matches_float64_on_a_gpu[one SM-drawn-1]",
        "--bench=concat-mla",
    ]
    run_on_double(tmp_path, sys.executable, "-m", "benchmarks.gpu_check", "--output", output, *options)
    stages = json.loads(output.read_text())["stages"]
    assert [stage["status"] for stage in stages.values()] == ["passed"] * 4
    assert stages["peers"]["results"]["rows"][0]["contender"] == "FlashInfer"
    assert stages["tests"]["counts"]["PASSED"] > 10 and stages["bench"]["results"]["rows"][0]["status"] == "ok"


@pytest.mark.slow
def test_what_the_sanitizer_watches_runs_on_the_double(tmp_path):
    assert "wgmma" in run_on_double(tmp_path, sys.executable, "-m", "benchmarks.edge_cases")


@pytest.mark.slow
def test_the_demo_runs_on_the_double(tmp_path):
    assert "ran on:   GPU double" in run_on_double(tmp_path, sys.executable, "examples/demo.py")
