"""The disk cache. Whatever is wrong with it costs a compile and one log line."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from xqajit.files import require_private
from xqajit.jit import settings
from xqajit.jit.entry import FORMAT, SUFFIX, DamagedEntry, Entry
from xqajit.jit.threads import fork_waits

logger = logging.getLogger("xqajit")

COMPILE_WAIT_SECONDS = 20.0  # for another process's compile, after which we do it ourselves
WRITE_WAIT_SECONDS = 5.0
_STUCK_WAIT_SECONDS = 0.1  # for a lock that timed out the last time, since its holder has probably stopped
_SAMPLE_FILES = 32
_LOCK_DIGITS = 3  # of a key, which bounds the number of lock files


class Store:
    def __init__(self, cache_dir: str | os.PathLike[str] | None = None) -> None:
        self.root = settings.cache_dir(cache_dir)
        self.folder = self.root / f"xqajit-v{FORMAT}"
        self.limit = settings.cache_bytes()
        self.fault: str | None = None  # the latest reason why the folder could not be used
        self._logged: dict[str, object] = {}
        self._stuck: set[str] = set()

    def path(self, key: str) -> Path:
        return self.folder / (key + SUFFIX)

    def read(self, key: str) -> Entry:
        """Reads an entry, or raises OSError or DamagedEntry."""
        require_private(self.folder)
        return Entry.decode(self.path(key).read_bytes(), key)

    def get(self, key: str) -> Entry | None:
        try:
            return self.read(key)
        except FileNotFoundError:
            pass
        except DamagedEntry as error:
            self._log_once(key, f"ignoring the cached kernel {self.path(key)}: {error}")
        except OSError as error:
            self._failed(error)
        return None

    def put(self, entry: Entry) -> None:
        def replace(cache: Any) -> None:
            cache.delete(entry.key)  # or diskcache would remove the old value's file, which is the new one's too
            cache.set(entry.key, entry.encode())

        try:
            self.update(replace)
        except Exception as error:
            self._failed(error)

    @contextmanager
    def compiling(self, key: str) -> Iterator[None]:
        """Keeps other processes from compiling the same kernel. It only saves work, so we can do without."""
        with ExitStack() as stack:
            try:
                stack.enter_context(self._lock(key[:_LOCK_DIGITS], COMPILE_WAIT_SECONDS))
            except TimeoutError:
                self._log_once("lock", f"a lock in {self.folder} has been held for too long; compiling without it")
            except (OSError, NotImplementedError) as error:
                self._failed(error)
            yield

    def keys(self) -> list[str]:
        """Lists the keys of the stored kernels, oldest first."""
        return [path.stem for path in _index().entry_files(self.folder)] if self.folder.exists() else []

    def sample(self) -> list[str]:
        """Returns a few keys, oldest first, at a cost that does not grow with the folder."""
        return [path.stem for path in _index().entry_files(self.folder, _SAMPLE_FILES)]

    def remove(self, keys: Iterable[str]) -> None:
        """Removes these kernels. It also counts the remaining files anew, and brings them under the size limit."""
        if not self.folder.exists():
            return
        index = _index()
        with self._lock("write", WRITE_WAIT_SECONDS), fork_waits():
            for key in keys:
                self.path(key).unlink(missing_ok=True)
            index.forget(self.folder)
            index.update(self.folder, self.limit, lambda cache: None)

    def update(self, change: Callable[[Any], object]) -> None:
        """Calls `change` with the folder's `diskcache.Cache`, as its only writer."""
        index = _index()
        with self._lock("write", WRITE_WAIT_SECONDS), fork_waits():
            index.update(self.folder, self.limit, change)

    def _lock(self, name: str, seconds: float) -> Any:
        """The operating system's lock, which ends with its holder."""
        with fork_waits():
            from filelock import FileLock

        self.root.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)
        require_private(self.folder)
        try:
            seconds = _STUCK_WAIT_SECONDS if name in self._stuck else seconds
            held = FileLock(self.folder / "locks" / name).acquire(timeout=seconds, poll_interval=0.01)
        except TimeoutError:
            self._stuck.add(name)
            raise
        self._stuck.discard(name)
        return held

    def _failed(self, error: Exception) -> None:
        self.fault = f"the cache folder {self.folder} cannot be used: {error}"
        self._log_once("folder", f"{self.fault}; going on without it")

    def _log_once(self, subject: str, message: str) -> None:
        mine = object()
        if self._logged.setdefault(subject, mine) is mine:
            logger.warning("%s", message)


def _index() -> ModuleType:
    """Imports the index on first use, as the locks are: a process that only has hits needs neither."""
    with fork_waits():
        from xqajit.jit import index

    return index
