"""Tests, compute-sanitizer and the benchmark on a GPU, offline, from the source tree, within a time limit.

Each stage is a child process, and the JSON file is written after each. This file needs only the standard library.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.results import save

ROOT = Path(__file__).resolve().parent.parent
_LOG_CHARACTERS = 60000
_LACKING_PACKAGE = re.compile(r"(?:No module named|cannot import name '\w+' from) '(?!xqajit|tests|benchmarks)(\S+)'")
_SANITIZER = "compute-sanitizer"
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
"""


@dataclass(frozen=True)
class Stage:
    name: str
    share: float  # of the time; what a stage leaves goes to the later ones
    command: list[str]
    results: Path | None = None  # a JSON file that the command keeps up to date


def stages(folder: Path, tests: list[str], bench: list[str]) -> list[Stage]:
    python, results = sys.executable, folder / "bench.json"
    workers = ["-n", str(min(8, len(os.sched_getaffinity(0)) // 2))] if find_spec("xdist") else []
    if workers and find_spec("pytest_timeout"):  # a kernel that hangs then costs one worker, which is replaced
        workers += ["--timeout=60", "--timeout-method=thread"]
    pytest = [python, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    sanitizer = shutil.which(_SANITIZER) or shutil.which(_SANITIZER, path="/usr/local/cuda/bin") or _SANITIZER
    # Libraries probe the driver with calls that may fail, and those are no errors of ours.
    watched = ["--error-exitcode=9", "--report-api-errors=no", python, "-m", "benchmarks.edge_cases"]
    benchmark = [python, "-m", "benchmarks", "run", "--peers-last", "--timeout=60"]
    return [
        Stage("machine", 2, [python, "-c", _DESCRIBE_MACHINE]),
        Stage("tests", 8, [*pytest, *workers, "-m", "on_gpu and not slow", *tests]),
        Stage("memcheck", 2, [sanitizer, "--tool=memcheck", *watched]),
        Stage("racecheck", 2, [sanitizer, "--tool=racecheck", *watched]),
        Stage("bench", 9, [*benchmark, f"--output={results}", *bench], results),
    ]


def run_stage(stage: Stage, seconds: float, variables: dict[str, str], log: Path) -> dict[str, Any]:
    if not shutil.which(stage.command[0]):
        return {"status": "not run", "log": f"{stage.command[0]} was not found"}
    started = time.monotonic()
    with log.open("wb") as output:
        child = subprocess.Popen(
            stage.command, cwd=ROOT, env=variables, stdout=output, stderr=output, start_new_session=True
        )
    try:
        status = "failed" if child.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        status = "timed out"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # its workers too, which would disturb the next stage
        child.wait()
    text = log.read_text(errors="replace")
    result: dict[str, Any] = {"status": status, "seconds": round(time.monotonic() - started, 1)}
    if stage.name == "tests":
        result |= summarise_tests(text, status)
    if stage.results and stage.results.exists():
        result["results"] = json.loads(stage.results.read_text())
    return result | {"log": text[-_LOG_CHARACTERS:]}


def summarise_tests(log: str, status: str) -> dict[str, Any]:
    """From pytest's running output, which a time-out does not lose. Test files that lack a package are no failure."""
    progress, _, details = log.partition("= ERRORS =")
    lines = [line for line in progress.splitlines() if "::" in line and re.search(r"\[ *\d+%\]", line)]
    outcomes = [(found[0], line) for line in lines if (found := re.search(r"\b(PASSED|FAILED|ERROR|SKIPPED)\b", line))]
    counts, failed = Counter(outcome for outcome, _ in outcomes), [n for o, n in outcomes if o in ("FAILED", "ERROR")]
    lacking = {}
    for path, section in re.findall(r"ERROR collecting (\S+)(.*?)(?=^_+ |^=+ |\Z)", details, re.DOTALL | re.MULTILINE):
        if package := _LACKING_PACKAGE.search(section):
            lacking[path] = package[1]
        else:
            failed.append(path)
    if status == "failed" and lacking and counts["PASSED"] and not failed and re.search(r"\d+ passed.* in \d", details):
        status = "passed"
    return {"status": status, "counts": dict(counts), "failed": failed, "files that lack a package": lacking}


def child_variables(wheels: Path | None) -> dict[str, str]:
    paths = [ROOT, *(sorted(wheels.resolve().glob("*.whl")) if wheels else ()), os.environ.get("PYTHONPATH")]
    return {
        "XQAJIT_CACHE_DIR": str(ROOT / "cache" / "kernels"),
        **os.environ,
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__.splitlines()[0])
    names = [stage.name for stage in stages(Path(), [], [])]
    parser.add_argument("--output", type=Path, default=Path("results/gpu-check.json"))
    parser.add_argument("--seconds", type=float, default=520, help="the limit for all stages together (default 520)")
    parser.add_argument("--wheels", type=Path, help="a folder of pure-Python wheels that this machine lacks")
    parser.add_argument("--stage", action="append", choices=names[1:], help="run only this stage; may be repeated")
    parser.add_argument("--test", action="append", default=[], help="run only the tests at this path")
    parser.add_argument("--bench", action="append", default=[], help="an argument for the benchmark, such as a case")
    options = parser.parse_args()
    if options.wheels and not any(options.wheels.glob("*.whl")):
        parser.error(f"--wheels: there is no wheel in {options.wheels}")
    return options


def main() -> int:
    options = parse_arguments()
    deadline, variables = time.monotonic() + options.seconds, child_variables(options.wheels)
    with TemporaryDirectory() as name:
        folder = Path(name)
        chosen = stages(folder, options.test, options.bench)
        chosen = [stage for stage in chosen if not options.stage or stage.name in ("machine", *options.stage)]
        results: dict[str, Any] = {stage.name: {"status": "not run"} for stage in chosen}
        for index, stage in enumerate(chosen):
            save(options.output, stages=results | {stage.name: {"status": "started"}})
            seconds = (deadline - time.monotonic()) * stage.share / sum(later.share for later in chosen[index:])
            result = results[stage.name] = run_stage(stage, seconds, variables, folder / "log")
            save(options.output, stages=results)
            print(f"{stage.name}: {result['status']}", result.get("counts", ""), flush=True)
            if stage.name in ("machine", "bench") or result["status"] != "passed":
                print(result["log"][-(7500 if stage.name == "bench" else 1200) :], flush=True)
            if stage.name == "machine" and result["status"] != "passed":
                break
    print("Results:", *(f"{name} {result['status']}," for name, result in results.items()), f"in {options.output}")
    return int(any(result["status"] in ("failed", "timed out") for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
