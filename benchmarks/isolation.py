"""Runs jobs in a child process, so that a kernel which faults or hangs costs one job and not the run."""

import multiprocessing
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any


@dataclass(frozen=True)
class Crash:
    reason: str


def isolated(function: Callable[[Any], Any], jobs: Sequence[Any], seconds_each: float) -> Iterator[Any]:
    """Each job's result or Crash, in order. After a crash a new process goes on, since a CUDA error stays."""
    context, done = multiprocessing.get_context("spawn"), 0
    while done < len(jobs):
        results, sender = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(function, jobs[done:], sender))
        child.start()
        sender.close()
        try:
            result = None
            while done < len(jobs) and not isinstance(result, Crash):
                result = _receive(results, seconds_each)
                done += 1
                yield result
        finally:
            child.kill()
            child.join()


def _receive(results: Connection, seconds: float) -> Any:
    try:
        return results.recv() if results.poll(seconds) else Crash(f"no result within {seconds:g} s")
    except EOFError:
        return Crash("the process died")


def _work(function: Callable[[Any], Any], jobs: Sequence[Any], results: Connection) -> None:
    for job in jobs:
        try:
            results.send(function(job))
        except Exception as error:
            traceback.print_exc()
            results.send(Crash(describe(error)))
            return


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
