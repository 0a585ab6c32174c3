"""Writing and reading files with care."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, with the same suffix.

    It takes the place of `path` in one step, unless the body raises.
    """
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which holds nothing and must stay what it is
        yield path
        return
    target = path.resolve()
    partial = target.with_name(f".{os.urandom(8).hex()}.partial{path.suffix}")
    try:
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def require_private(folder: Path) -> None:
    """Refuses a folder that other users can write to. Whoever can write to a folder of code chooses what we run."""
    status = folder.stat()
    if status.st_uid not in (os.geteuid(), 0):
        raise PermissionError("it belongs to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("other users can write to it; remove it, or chmod 700 it if you trust what it holds")
