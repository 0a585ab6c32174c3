"""Runs jobs one after another in a child process, so that a kernel which faults or hangs costs one job, not the run.

Unlike the sweep's workers, the child stays until a job fails, and keeps its GPU context and its inputs.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any


@dataclass(frozen=True)
class Crash:
    reason: str


def isolated(
    function: Callable[[Any], Any], jobs: Sequence[Any], seconds_for: Callable[[Any], float]
) -> Generator[Any, None, None]:
    """Yields each job's result or Crash, in order. After a crash a new process goes on, since a CUDA error stays."""
    context, done = multiprocessing.get_context("spawn"), 0
    while done < len(jobs):
        results, sender = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(function, jobs[done:], sender))
        child.start()
        try:
            sender.close()
            result = None
            while done < len(jobs) and not isinstance(result, Crash):
                result = _receive(results, seconds_for(jobs[done]))
                done += 1
                yield result
        finally:
            child.kill()
            _end_session(child.pid)
            child.join()
            results.close()


def _receive(results: Connection, seconds: float) -> Any:
    try:
        return results.recv() if results.poll(seconds) else Crash(f"no result within {seconds:g} s")
    except EOFError:
        return Crash("the process died")


def _work(function: Callable[[Any], Any], jobs: Sequence[Any], results: Connection) -> None:
    os.setsid()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for job in jobs:
        try:
            results.send(function(job))
        except Exception as error:
            results.send(Crash(describe(error)))
            return


def _end_with_parent() -> None:
    """A parent that is killed cannot end us."""
    if parent := multiprocessing.parent_process():
        parent.join()
        _end_session(os.getpid())
        os._exit(1)


def _end_session(leader: int | None) -> None:
    """Kills what the leader started. Its process group would not do, as ninja gives each compiler a new one."""
    seen = {leader}
    while members := {pid for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))) if _in(leader, pid)} - seen:
        for pid in members:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        seen |= members


def _in(session: int | None, pid: int) -> bool:
    try:
        return os.getsid(pid) == session
    except OSError:
        return False


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
