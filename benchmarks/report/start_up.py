"""What it costs to get a kernel: from NVRTC, from the disk, and in a new process."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import xqajit
from xqajit.jit import nvrtc
from xqajit.jit.arch import Arch
from xqajit.jit.spec import Spec

_ARCH = Arch.parse("sm_90a")
_SHAPE = 128, 32, 8
_PROGRAM = f"""
import sys, xqajit
xqajit.Engine(sys.argv[1], allow_compile=False).compile(xqajit.DecodeSpec{_SHAPE}, "{_ARCH}")
"""


def _seconds(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    call()
    return clock() - started


def _fetch(folder: str, spec: Spec, origin: str, clock: Callable[[], float]) -> float:
    engine = xqajit.Engine(folder)
    if origin == "disk":  # as for all but the first of a model's kernels, the database is open
        engine.compile(xqajit.MergeSpec(), _ARCH)
    started = clock()
    artifact = engine.compile(spec, _ARCH)
    seconds = clock() - started
    if artifact.origin != origin:
        raise RuntimeError(f"the kernel's origin is {artifact.origin}, not {origin}; unset XQAJIT_BUNDLES")
    return seconds


def _cold(spec: Spec) -> float:
    with TemporaryDirectory() as folder:
        return _fetch(folder, spec, "compiled", time.process_time)


def _baseline_source(path: Path, defines: Sequence[str]) -> str:
    macros = [f"#define {name} {value or 1}" for name, _, value in (define.partition("=") for define in defines)]
    return "\n".join([*macros, f'#include "{path.resolve()}"', ""])


def measure(baseline: Path | None, defines: Sequence[str], repeats: int) -> dict[str, float]:
    decode = xqajit.DecodeSpec(*_SHAPE)
    timers = {"Cold compile, decode with head 128 and 32/8 heads (CPU time)": partial(_cold, decode)}
    if baseline:
        compile_it = partial(nvrtc.compile_source, _baseline_source(baseline, defines), _ARCH)
        timers["Cold compile, the baseline (CPU time)"] = partial(_seconds, compile_it, time.process_time)
    timers["Cold compile, MLA with 128 heads (CPU time)"] = partial(_cold, xqajit.MlaSpec(128))
    with TemporaryDirectory() as folder:
        xqajit.Engine(folder).compile(decode, _ARCH)
        start = partial(subprocess.run, [sys.executable, "-c", _PROGRAM, folder], check=True)
        timers["Disk hit"] = partial(_fetch, folder, decode, "disk", time.perf_counter)
        timers["Process start to the first cached kernel"] = partial(_seconds, start)
        # In turns, so that a busy moment does not favour one of them.
        rounds = [{name: timer() for name, timer in timers.items()} for _ in range(repeats)]
    return {name: min(times[name] for times in rounds) for name in timers}
