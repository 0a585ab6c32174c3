import errno
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from html import unescape
from types import SimpleNamespace

import numpy as np
import pytest

import xqajit
from tests.cli.program import TOY, rows, run
from tests.jit import toy
from xqajit.cli import output
from xqajit.jit.op import OPS
from xqajit.ops.attention.samples import attention_error
from xqajit.runtime import devices
from xqajit.sweep import check
from xqajit.sweep.result import CaseResult

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

# What is done to the kernel of factor 3, and what the sweep must then say.
BREAKAGES = {
    "wrong result": (".0f *", ".01f *", "a row's relative error is 0.0033"),
    "NaN": ("p.x[threadIdx.x]", "__int_as_float(0x7fc00000)", "a NaN"),
    "out of bounds": ("< p.count", "<= p.count", "KernelFault"),
    "no compile": ("p.x", "<script>", "<script>"),
}


def break_factor_three(templates, good, bad):
    broken = toy.TEMPLATE.replace(good, bad)
    templates["toy.cu"] = "{% if factor == 3 %}" + broken + "{% else %}" + toy.TEMPLATE + "{% endif %}"


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_kernel_fails_alone_and_can_be_repeated(templates, tmp_path, breakage):
    good, bad, message = BREAKAGES[breakage]
    break_factor_three(templates, good, bad)
    report = tmp_path / "report.html"
    found = rows("sweep", *TOY, "--set", "factor=2,3,4", "--report", report, "--cache-dir", tmp_path / "a b", status=1)
    assert [row["ok"] for row in found] == [True, False, True]
    assert message in found[1]["failure"]
    program, *words = shlex.split(found[1]["command"])
    again = run(*words, status=1)
    assert program == "xqajit" and "0 passed, 1 failed" in again.stdout and found[1]["command"] in again.stderr
    page = report.read_text()
    assert (page.count('<td class="pass">'), page.count('<td class="fail">')) == (2, 1)
    assert message in unescape(page) and "<svg" in page
    assert not re.search(r"<script|<link|src=|https?:", page)


def test_a_wrong_log_sum_exp_is_not_blamed_on_a_nan_alone():
    out, lse = np.ones((1, 2, 8)), np.zeros((1, 2))
    error = attention_error((out, lse + 1), (out, lse))
    assert "log-sum-exp" in CaseResult("case", 1e-2, 0, error).failure


def test_a_row_records_the_resources_and_the_first_compiles_time():
    artifact = xqajit.Engine().compile(toy.ToySpec(3), "sm_90a")
    (row,) = rows("sweep", "--op", "toy", "--set", "factor=3")
    assert (row["arch"], row["origin"], row["ran_on"], row["cases"]) == ("sm_90a", "disk", "emulator", 2)
    assert (row["registers"], row["compile_seconds"]) == (artifact.registers, artifact.compile_seconds)
    assert 0 < row["error"] < 1e-7 and row["microseconds"] is None


def test_a_worker_that_dies_hangs_or_checks_nothing_is_a_failure(monkeypatch):
    def cases(spec):
        mishaps = {
            3: lambda: os.kill(os.getpid(), signal.SIGKILL),
            4: lambda: time.sleep(60),
            5: list,
            6: lambda: 1 / 0,
        }
        return mishaps[spec.factor]()

    monkeypatch.setitem(OPS, "multiply", replace(OPS["multiply"], cases=cases))
    found = rows("sweep", *TOY, "--set", "factor=3,4,5,6", "--timeout", 2, status=1)
    for row, cause in zip(found, ["died: Killed", "within 2 s", "no case", "ZeroDivisionError"], strict=True):
        assert not row["ok"] and cause in row["failure"]
    assert found[1]["command"].endswith("--timeout 2")


def test_ctrl_c_during_a_fork_is_not_lost():
    program = """
import os, signal, time
from xqajit.sweep.workers import Task, run_tasks
signal.signal(signal.SIGINT, signal.default_int_handler)
os.register_at_fork(after_in_parent=lambda: os.kill(os.getpid(), signal.SIGINT) or time.sleep(0.01))
list(run_tasks([Task("quick", list)], 1, 30, "fork"))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == -signal.SIGINT


def test_the_report_is_written_though_the_reader_has_closed_the_pipe(monkeypatch, tmp_path):
    def closed(*_):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    monkeypatch.setattr(output, "print_table", closed)
    monkeypatch.setenv("HOME", str(tmp_path))
    run("sweep", *TOY, "--report=~/report.html", status=1)
    assert "1 of 1 passed" in (tmp_path / "report.html").read_text()


def test_a_report_that_fails_half_way_leaves_the_previous_one(monkeypatch, tmp_path):
    def fill_the_disk(path, text, **_):
        path.write_bytes(text[:100].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    (folder := tmp_path / "reports").mkdir()
    (report := folder / "report.html").write_text("previous")
    monkeypatch.setattr(type(report), "write_text", fill_the_disk)
    run("sweep", *TOY, "--report", report, status=1)
    assert report.read_text() == "previous" and list(folder.iterdir()) == [report]


def test_a_gpu_of_the_same_architecture_is_used_and_timed(monkeypatch, tmp_path):
    class StandIn(xqajit.Engine):
        def __init__(self, cache_dir, device):
            assert device == 1
            super().__init__(cache_dir, emulator=xqajit.Emulator("sm_90a"))

        def timing(self):
            return nullcontext([1e-6, 3e-6])

    monkeypatch.setattr(devices, "probe", lambda: devices.Driver(13000, ["sm_86", "sm_90"], ""))
    monkeypatch.setattr(check, "GPU_START_METHOD", "fork")  # so that the worker has the toy op and the stand-in
    monkeypatch.setitem(sys.modules, "xqajit.sweep.mirror", SimpleNamespace(MirrorEngine=StandIn))
    gpu, other = rows("sweep", "--op", "toy", "--arch", "sm_90a,sm_80", "--report", tmp_path / "report.html")
    assert (gpu["ran_on"], other["ran_on"], other["microseconds"]) == ("gpu", "emulator", None)
    assert (gpu["microseconds"], gpu["gigabytes_per_second"]) == pytest.approx((4, 160 / 4e-6 / 1e9))
    assert "GPU bandwidth" in (tmp_path / "report.html").read_text()


def test_a_report_that_cannot_be_written_is_refused_before_the_work(tmp_path, cache_dir):
    run("sweep", *TOY, "--report", tmp_path / "absent" / "report.html", status=2)
    assert not cache_dir.exists()
