"""How the GPU check runs pytest: a kernel that faults or hangs costs one test, and every outcome is on disk at once.

A CUDA error stays with its process, so such a worker ends itself, and pytest-xdist starts another.
"""

import ast
import faulthandler
import json
import os
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import pytest

from xqajit.jit.supply import Supply

GPU_FIXTURES = {"engine", "gpu_engine", "mirrored"}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes", type=Path, help="the file that gets a line of JSON as each test ends")
    parser.addoption("--test-seconds", type=float, default=30, help="the limit for a test, without its compiles")


def pytest_configure(config: pytest.Config) -> None:
    worker = getattr(config, "workerinput", None)
    if worker:
        notes = Path(worker["notes"]).open("w")  # noqa: SIM115 (it is needed until the process ends)
        config.pluginmanager.register(Worker(notes, config.option.test_seconds))
    else:
        config.pluginmanager.register(Recorder(config.option.outcomes))


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Every worker imports every collected file, and the others bring transformers and boto3 with them."""
    return True if collection_path.match("test_*.py") and not has_gpu_tests(collection_path) else None


def has_gpu_tests(path: Path) -> bool:
    """Whether the file has the marker `on_gpu`, or a test or fixture that takes one of the GPU's engines."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:
        return True  # pytest reports it
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr == "on_gpu":
            return True
        if isinstance(node, ast.FunctionDef) and GPU_FIXTURES & {argument.arg for argument in node.args.args}:
            decorators = " ".join(map(ast.unparse, node.decorator_list))
            if node.name.startswith("test") or "fixture" in decorators:
                return True
    return False


class Recorder:
    """Runs in pytest's main process, which gets every worker's reports."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file, self._notes = path.open("w", buffering=1, encoding="utf-8"), TemporaryDirectory()

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["notes"] = str(Path(self._notes.name, node.gateway.id))

    def pytest_handlecrashitem(self, report: Any) -> None:
        report.longrepr = f"{report.longrepr}\n{Path(report.node.workerinput['notes']).read_text()}"

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._record(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._record(report)

    def _record(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        line = {"test": report.nodeid, "phase": report.when, "outcome": report.outcome, "text": text}
        self._file.write(json.dumps(line) + "\n")

    def pytest_unconfigure(self) -> None:
        self._file.close()
        self._notes.cleanup()


class Watchdog:
    """Writes every thread's stack and ends the process when time is up, even under a CUDA call that holds the GIL."""

    def __init__(self, notes: TextIO) -> None:
        self._notes, self._lock, self._pauses = notes, threading.Lock(), 0
        self._seconds_left: float | None = None
        self._since = 0.0

    @contextmanager
    def limit(self, seconds: float) -> Iterator[None]:
        with self._stopped():
            self._seconds_left = seconds
        try:
            yield
        finally:
            with self._stopped():
                self._seconds_left = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Several threads may be inside at once."""
        with self._stopped():
            self._pauses += 1
        try:
            yield
        finally:
            with self._stopped():
                self._pauses -= 1

    @contextmanager
    def _stopped(self) -> Iterator[None]:
        with self._lock:
            faulthandler.cancel_dump_traceback_later()
            if self._seconds_left is not None and not self._pauses:
                self._seconds_left -= time.monotonic() - self._since
            yield
            if self._seconds_left is not None and not self._pauses:
                self._since = time.monotonic()
                faulthandler.dump_traceback_later(max(self._seconds_left, 1e-3), file=self._notes, exit=True)


class Worker:
    """Says in `notes` why it ends, which the recorder adds to the report of the test that was running."""

    def __init__(self, notes: TextIO, seconds: float) -> None:
        self._notes, self._seconds, self._watchdog = notes, seconds, Watchdog(notes)
        # A fetch compiles, or waits for another worker that does. On a cold cache that says nothing about the test.
        Supply.fetch = self._watchdog.paused()(Supply.fetch)  # type: ignore[method-assign]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        with self._watchdog.limit(self._seconds):
            return (yield)

    pytest_runtest_call = pytest_runtest_setup

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        """The test's own report has been sent by now. Waiting here keeps a late fault from hitting the next test."""
        with self._watchdog.limit(self._seconds):
            if cupy := sys.modules.get("cupy"):
                try:
                    cupy.cuda.runtime.deviceSynchronize()
                except RuntimeError as error:
                    print(f"The test left the GPU's context unusable: {error}", file=self._notes, flush=True)
                    os._exit(1)
            return (yield)
