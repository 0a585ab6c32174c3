"""A process for each task: a fault on a GPU corrupts its process's context, and a kernel may crash or hang."""

import multiprocessing
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

DEFAULT_TIMEOUT = 900  # seconds


class Task(NamedTuple):
    label: Any
    work: Callable[[], Any]


class Finished(NamedTuple):
    label: Any
    value: Any = None
    fault: str | None = None


class _Worker(NamedTuple):
    label: Any
    process: Any
    deadline: float


def run_tasks(tasks: Iterable[Task], jobs: int, timeout: float, start_method: str) -> Iterator[Finished]:
    """Runs the tasks, and gives the results in the order in which they end."""
    context: Any = multiprocessing.get_context(start_method)
    waiting = deque(tasks)
    running: dict[Any, _Worker] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                task, (receiver, sender) = waiting.popleft(), context.Pipe(duplex=False)
                with _interrupt_deferred(), sender:
                    process = context.Process(target=_serve, args=(task.work, sender), daemon=True)
                    process.start()
                    running[receiver] = _Worker(task.label, process, time.monotonic() + timeout)
            answered = wait(list(running), max(0, min(w.deadline for w in running.values()) - time.monotonic()))
            for receiver, worker in list(running.items()):
                if receiver in answered:
                    finished = _receive(receiver, worker)
                elif time.monotonic() >= worker.deadline:
                    finished = Finished(worker.label, fault=f"it did not end within {timeout:g} s")
                else:
                    continue
                _end(receiver, running.pop(receiver))
                yield finished
    finally:
        for receiver, worker in running.items():
            _end(receiver, worker)


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Python drops a KeyboardInterrupt that is raised in a fork handler."""
    arrived: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
    if arrived:
        signal.raise_signal(signal.SIGINT)


def _serve(work: Callable[[], Any], sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    try:
        sender.send((work(), None))
    except Exception as error:
        sender.send((None, f"{type(error).__name__}: {error}"))


def _receive(receiver: Connection, worker: _Worker) -> Finished:
    try:
        return Finished(worker.label, *receiver.recv())
    except (EOFError, OSError):
        worker.process.join()
        code = worker.process.exitcode
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return Finished(worker.label, fault=f"its worker process died: {cause}")


def _end(receiver: Connection, worker: _Worker) -> None:
    worker.process.kill()
    worker.process.join()
    receiver.close()
