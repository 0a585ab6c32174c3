"""What keeps the factory correct among threads, and across a fork."""

import logging  # noqa: F401 (fork handlers run last first, and ours must wait before logging's takes its lock)
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from weakref import WeakValueDictionary

Item = TypeVar("Item")
Result = TypeVar("Result")


class _State:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.busy = 0
        self.forking = 0
        self.locks: WeakValueDictionary[str, Any] = WeakValueDictionary()


_state = _State()


@contextmanager
def fork_waits() -> Iterator[None]:
    """Holds back a fork. A child would inherit the mutexes of NVRTC, SQLite or an import, locked for ever.

    Must not be nested, nor hold a log call or a file lock's change: their own fork handlers may have run already.
    """
    with _state.changed:
        _state.changed.wait_for(lambda: not _state.forking)
        _state.busy += 1
    try:
        yield
    finally:
        with _state.changed:
            _state.busy -= 1
            _state.changed.notify_all()


def thread_lock(name: str) -> Any:
    """Returns this process's lock of that name."""
    with _state.changed:
        return _state.locks.setdefault(name, threading.Lock())


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Maps the function over the items in parallel, in order.

    Threads are enough to compile, since NVRTC releases the GIL.
    """
    pool, started = ThreadPoolExecutor(), list[Future[Result]]()
    try:
        with suppress(RuntimeError):  # a pool takes no work once the main thread has ended
            for item in reversed(items[1:]):
                started.append(pool.submit(function, item))
        own = [function(item) for item in items[: len(items) - len(started)]]
        return own + [future.result() for future in reversed(started)]
    finally:
        pool.shutdown(cancel_futures=True)


def within(seconds: float, function: Callable[[], Result]) -> Result:
    """Gives up on a call that hangs, whatever it hangs in. An executor would wait for it when the process ends."""
    outcome: SimpleQueue[Any] = SimpleQueue()

    def attempt() -> None:
        try:
            outcome.put(function())
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=attempt, name="xqajit-bundle", daemon=True).start()
    try:
        result = outcome.get(timeout=seconds)
    except Empty:
        raise TimeoutError(f"no answer within {seconds:g} s") from None
    if isinstance(result, Exception):
        raise result
    return result


def _before_fork() -> None:
    with _state.changed:
        _state.forking += 1
        _state.changed.wait_for(lambda: not _state.busy)


def _in_parent() -> None:
    with _state.changed:
        _state.forking -= 1
        _state.changed.notify_all()


def _in_child() -> None:
    global _state
    _state = _State()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
