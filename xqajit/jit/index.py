"""The disk cache's writing side: diskcache stores the entries, counts their size and evicts the oldest."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import diskcache
from diskcache.core import DBNAME, MODE_BINARY

from xqajit.jit.entry import FILE_NAME, SUFFIX

INCOMING = "incoming.tmp"  # one name is enough for one writer at a time, and a killed one leaves no litter
DATABASE_FILES = (DBNAME, f"{DBNAME}-wal", f"{DBNAME}-shm", f"{DBNAME}-journal")
_ALREADY_ON_DISK = None


class EntryDisk(diskcache.Disk):
    """Keeps each value in a file that is named by its key, so that a hit needs no database. Never unpickles."""

    def put(self, key: str) -> tuple[str, bool]:
        return key, True

    def get(self, key: Any, raw: bool) -> Any:
        return key

    def store(self, value: bytes | None, read: bool, key: Any = None) -> tuple[int, int, str, None]:
        path = Path(self._directory, key + SUFFIX)
        if value is not _ALREADY_ON_DISK:
            incoming = path.with_name(INCOMING)
            try:
                incoming.write_bytes(value)
                incoming.replace(path)
            finally:
                incoming.unlink(missing_ok=True)
        return path.stat().st_size, MODE_BINARY, path.name, None

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> None:
        raise OSError("entries are read from their files, and nothing from the database")

    def remove(self, file_path: str) -> None:
        if FILE_NAME.fullmatch(str(file_path)):  # a damaged database may name any file
            Path(self._directory, file_path).unlink(missing_ok=True)


def entry_files(folder: Path, most: int | None = None) -> list[Path]:
    """Lists the entries' files, oldest first. It looks at no more than `most` files."""
    stored = {}
    with os.scandir(folder) as files:
        for file in islice(files, most):
            with suppress(FileNotFoundError):  # evicted meanwhile
                if FILE_NAME.fullmatch(file.name) and file.is_file():
                    stored[Path(file)] = file.stat().st_mtime_ns
    return sorted(stored, key=stored.__getitem__)


def update(folder: Path, limit: int, change: Callable[[diskcache.Cache], object]) -> None:
    """Applies a change to the index.

    The caller holds the folder's write lock. A damaged database is made anew from the files.
    """
    try:
        _update(folder, limit, change)
    except OSError:
        raise
    except Exception:  # flipped bits surface as nearly any type of error
        forget(folder)
        _update(folder, limit, change)


def forget(folder: Path) -> None:
    for name in (*DATABASE_FILES, INCOMING):
        (folder / name).unlink(missing_ok=True)


def _update(folder: Path, limit: int, change: Callable[[diskcache.Cache], object]) -> None:
    # No connection outlives a write, so none crosses a fork. No memory map, which a full disk turns into SIGBUS.
    settings = {"size_limit": limit, "cull_limit": 1, "sqlite_mmap_size": 0, "sqlite_synchronous": 0}
    with diskcache.Cache(folder, timeout=1, disk=EntryDisk, **settings) as cache:
        if not 0 <= cache.volume() <= limit:  # as no write leaves it; believing it could evict every entry
            raise ValueError("the size must be counted anew")
        if not len(cache):
            with cache.transact():
                for path in entry_files(folder):
                    if path.stem not in cache:  # the count may be wrong, and storing a key again removes its file
                        cache.set(path.stem, _ALREADY_ON_DISK)
        change(cache)
        cache.cull()
