"""Runs a kernel's cases: on a GPU of its architecture where there is one, else on the emulator."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any

from xqajit.emulator import Emulator, launcher  # noqa: F401 (imported here once, and not by each worker)
from xqajit.jit.batch import Built
from xqajit.jit.engine import Engine
from xqajit.jit.op import op_of
from xqajit.ops.cases import Case
from xqajit.runtime import devices
from xqajit.selection.request import flags_for
from xqajit.sweep.result import CaseResult, Result
from xqajit.sweep.workers import DEFAULT_TIMEOUT, Task, run_tasks

# A fork cannot use CUDA once its parent has initialised it, which any library that read a model might have done.
GPU_START_METHOD = "spawn"


def check_all(kernels: Sequence[Built], cache_dir: str | None, jobs: int, timeout: int) -> Iterator[Result]:
    """Checks the kernels, and gives the results in the order in which they end."""
    emulated: list[Task] = []
    timed: list[Task] = []
    for built in kernels:
        result = Result(built, _command(built, cache_dir, timeout))
        if built.failure:
            yield result
            continue
        device = devices.ordinal_of(built.arch.number)
        result.ran_on = "emulator" if device is None else "gpu"
        (emulated if device is None else timed).append(Task(result, partial(_check, built, cache_dir, device)))
    # A kernel that is timed has the machine to itself.
    ended = chain(run_tasks(emulated, jobs, timeout, "fork"), run_tasks(timed, 1, timeout, GPU_START_METHOD))
    for result, cases, fault in ended:
        result.cases, result.fault = cases or [], fault
        yield result


def _command(built: Built, cache_dir: str | None, timeout: int) -> str:
    words = ["xqajit", "sweep", *flags_for(built.spec), "--arch", str(built.arch)]
    words += ["--cache-dir", cache_dir] if cache_dir else []
    words += ["--timeout", str(timeout)] if timeout != DEFAULT_TIMEOUT else []
    return shlex.join(words)


def _check(built: Built, cache_dir: str | None, device: int | None) -> list[CaseResult]:
    logging.getLogger("xqajit").setLevel(logging.ERROR)  # or each worker repeats what the first has said
    engine: Engine
    timing: Callable[[], Any]
    if device is None:
        engine, timing = Engine(cache_dir, emulator=Emulator(str(built.arch))), lambda: nullcontext([])
    else:
        from xqajit.sweep.mirror import MirrorEngine

        engine = MirrorEngine(cache_dir, device=device)
        timing = engine.timing
    results = []
    for case in op_of(built.spec).cases(built.spec):
        engine.emulator.sm_count = case.sm_count
        results.append(_run(engine.kernel(built.spec), case, timing))
    return results


def _run(kernel: Callable[..., Any], case: Case, timing: Callable[[], Any]) -> CaseResult:
    result = partial(CaseResult, case.name, case.tolerance, case.bytes_moved)
    try:
        with timing() as launches:
            returned = kernel(**case.arguments)
        return result(float(case.error(returned, case.arguments)), seconds=sum(launches) or None)
    except Exception as error:
        return result(fault=f"{type(error).__name__}: {error}")
