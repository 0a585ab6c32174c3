"""Tests, compute-sanitizer and the benchmark on a GPU, offline, from the source tree, within a time limit.

Each stage is a child process, and the JSON file is written after each. This file needs only the standard library.
"""

import argparse
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import pytest_log
from benchmarks.results import save

ROOT = Path(__file__).resolve().parent.parent
_LOG_CHARACTERS = 60000
_SANITIZER = "compute-sanitizer"
_FAILURES_SHOWN = 3
_SET_UP = ("wheels", "machine")  # these always run, and a failure ends the check
_DESCRIBE_MACHINE = """
import sys, xqajit
from xqajit.jit import nvrtc
from xqajit.runtime.cupy_import import import_cupy
from xqajit.runtime.devices import probe
if not probe().archs:
    sys.exit(probe().problem)
xqajit.Engine()
cupy = import_cupy()
print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), probe())
print("Python", sys.version.split()[0], "NVRTC", nvrtc.version(), "CuPy", cupy.__version__)
print("The tests run on", probe().archs[0], "here")
"""
_INSTALL_ONCE = """
import os, shutil, subprocess, sys
site, *wheels = sys.argv[1:]
if not os.path.isdir(site):
    shutil.rmtree(partial := site + ".partial", ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir"]
    sys.exit(subprocess.run([*pip, "--target", partial, *wheels]).returncode or os.rename(partial, site))
"""


@dataclass(frozen=True)
class Stage:
    name: str
    share: float  # of the time; what a stage leaves goes to the later ones
    command: list[str]
    results: Path | None = None  # a JSON file that the command keeps up to date
    background: bool = False  # it starts after the set-up on half the cores, and cannot fail the check


def stages(folder: Path, wheels: list[Path], tests: list[str], bench: list[str], outcomes: Path) -> list[Stage]:
    python, built, results = sys.executable, folder / "peers.json", folder / "bench.json"
    # The stage's time bounds the workers that are replaced; xdist's own limit would drop the remaining tests.
    workers = ["-n", str(min(8, len(half_the_cores()))), "--max-worker-restart=10000"]
    pytest = [python, "-m", "pytest", "-v", "-rfEs", "--tb=short", "--color=no", "-p", "no:cacheprovider"]
    pytest += ["-p", "benchmarks.pytest_plugin", f"--outcomes={outcomes}"]
    pytest += ["--continue-on-collection-errors", *workers, "-m", "on_gpu and not slow"]
    sanitizer = shutil.which(_SANITIZER) or shutil.which(_SANITIZER, path="/usr/local/cuda/bin") or _SANITIZER
    # Libraries probe the driver with calls that may fail, and those are no errors of ours.
    watched = ["--error-exitcode=9", "--report-api-errors=no", python, "-m", "benchmarks.edge_cases"]
    benchmark, limits = [python, "-m", "benchmarks"], ["--peers-last", "--timeout=60", "--peer-timeout=120"]
    install = Stage("wheels", 2, [python, "-c", _INSTALL_ONCE, *map(str, [site_of(wheels), *wheels])])
    return [
        *([install] if wheels else []),
        Stage("machine", 2, [python, "-c", _DESCRIBE_MACHINE]),
        Stage("tests", 8, [*pytest, *tests]),
        Stage("memcheck", 2, [sanitizer, "--tool=memcheck", *watched]),
        Stage("racecheck", 2, [sanitizer, "--tool=racecheck", *watched]),
        Stage("peers", 6, [*benchmark, "peers", f"--output={built}", *bench], built, background=True),
        Stage("bench", 8, [*benchmark, "run", *limits, f"--output={results}", *bench], results),
    ]


def half_the_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))[::2]


def site_of(wheels: list[Path]) -> Path:
    """It stays for the next check, since FlashInfer builds anew when its sources move or are touched."""
    names = " ".join([sys.version, *(wheel.name for wheel in wheels)])
    return ROOT / "build" / f"wheels-{hashlib.sha256(names.encode()).hexdigest()[:12]}"


class Started:
    def __init__(self, stage: Stage, variables: dict[str, str], folder: Path) -> None:
        self._stage, self._log, self._at = stage, folder / f"{stage.name}.log", time.monotonic()
        self._child: subprocess.Popen[bytes] | None = None
        if shutil.which(stage.command[0]):
            # `nice` would not do, since Linux shares the processor evenly between sessions, and each build has its own.
            confine = partial(os.sched_setaffinity, 0, half_the_cores()) if stage.background else None
            with self._log.open("wb") as output:
                self._child = subprocess.Popen(
                    stage.command,
                    cwd=ROOT,
                    env=variables,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    preexec_fn=confine,
                )

    def finish(self, seconds: float) -> dict[str, Any]:
        if not self._child:
            return {"status": "not run", "log": f"{self._stage.command[0]} was not found"}
        try:
            status = "failed" if self._child.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        self.end()
        result: dict[str, Any] = {"status": status, "seconds": round(time.monotonic() - self._at, 1)}
        if self._stage.results and self._stage.results.exists():
            result["results"] = json.loads(self._stage.results.read_text())
        return result | {"log": self._log.read_text(errors="replace")}

    def end(self) -> None:
        """Its workers too, which would disturb the next stage. The benchmark's then end their compilers."""
        if child := self._child:
            self._child = None
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def expected_skips(machine_log: str) -> list[str]:
    chips = {"needs Hopper": ["sm_90"], "needs tensor memory": ["sm_100", "sm_103"]}
    return [
        reason
        for reason, archs in chips.items()
        if not any(f"The tests run on {arch} here" in machine_log for arch in archs)
    ]


def child_variables(wheels: list[Path]) -> dict[str, str]:
    sites = [site_of(wheels)] if wheels else []
    programs = [*(site / "bin" for site in sites), Path(sys.executable).parent]  # FlashInfer runs ninja
    return {
        "XQAJIT_CACHE_DIR": str(ROOT / "cache" / "kernels"),
        **os.environ,
        "PATH": _joined(*programs, os.environ.get("PATH")),
        "PYTHONPATH": _joined(ROOT, *sites, os.environ.get("PYTHONPATH")),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


def _joined(*paths: Path | str | None) -> str:
    return os.pathsep.join(str(path) for path in paths if path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__.splitlines()[0])
    names = [stage.name for stage in stages(Path(), [], [], [], Path()) if stage.name not in _SET_UP]
    parser.add_argument("--output", type=Path, default=Path("results/gpu-check.json"))
    parser.add_argument("--seconds", type=float, default=560, help="the limit for all stages together (default 560)")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels to install first, as `make wheels` gathers")
    parser.add_argument("--stage", action="append", choices=names, help="run only this stage; may be repeated")
    parser.add_argument("--test", action="append", default=[], help="run only the tests at this path")
    parser.add_argument("--allow-skip", action="append", default=[], help="expect skips whose reason has this text")
    parser.add_argument("--bench", action="append", default=[], help="an argument for the benchmark, such as a case")
    options = parser.parse_args()
    if options.wheels and not any(options.wheels.glob("*.whl")):
        parser.error(f"--wheels: there is no wheel in {options.wheels}")
    return options


def _tell(stage: Stage, result: dict[str, Any]) -> None:
    print(f"{stage.name}: {result['status']}", result.get("counts", ""))
    if stage.name in ("machine", "bench") or result["status"] != "passed":
        print(result["log"][-(7500 if stage.name == "bench" else 1200) :])
    for test in result.get("failed", [])[:_FAILURES_SHOWN]:
        print("Failed:", test, result["tracebacks"][test][-1200:], sep="\n")
    for skip in result.get("unexpected skips", ()):
        print("Unexpected skip:", skip)
    sys.stdout.flush()


def main() -> int:
    options = parse_arguments()
    wheels = sorted(options.wheels.resolve().glob("*.whl")) if options.wheels else []
    deadline, variables = time.monotonic() + options.seconds, child_variables(wheels)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the stages are ended
    with ExitStack() as stack:
        folder, started = Path(stack.enter_context(TemporaryDirectory())), dict[str, Started]()
        outcomes = options.output.resolve().with_suffix(".tests.jsonl")
        chosen = stages(folder, wheels, options.test, options.bench, outcomes)
        chosen = [stage for stage in chosen if not options.stage or stage.name in (*_SET_UP, *options.stage)]
        results: dict[str, Any] = {stage.name: {"status": "not run"} for stage in chosen}
        if "tests" in results:
            outcomes.unlink(missing_ok=True)  # an earlier check's would count if pytest did not start
        for index, stage in enumerate(chosen):
            save(options.output, stages=results | {stage.name: {"status": "started"}})
            for due in (stage, *(other for other in chosen if other.background and stage.name not in _SET_UP)):
                if due.name not in started:
                    started[due.name] = Started(due, variables, folder)
                    stack.callback(started[due.name].end)
            seconds = (deadline - time.monotonic()) * stage.share / sum(later.share for later in chosen[index:])
            result = started[stage.name].finish(seconds)
            if stage.name == "tests":
                expected = [*expected_skips(results["machine"]["log"]), *options.allow_skip]
                result |= pytest_log.summarise(outcomes, result, expected)
            results[stage.name] = result | {"log": result["log"][-_LOG_CHARACTERS:]}
            save(options.output, stages=results)
            _tell(stage, result)
            if stage.name in _SET_UP and result["status"] != "passed":
                break
    print("Results:", *(f"{name} {result['status']}," for name, result in results.items()), f"in {options.output}")
    return int(
        any(results[stage.name]["status"] in ("failed", "timed out") for stage in chosen if not stage.background)
    )


if __name__ == "__main__":
    sys.exit(main())
