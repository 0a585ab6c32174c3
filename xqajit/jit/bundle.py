"""Bundles: flat folders of checksummed kernels, wherever fsspec reaches."""

import json
import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xqajit.errors import InputError
from xqajit.jit import compilers, nvrtc
from xqajit.jit.entry import FORMAT, SUFFIX, DamagedEntry, Entry
from xqajit.jit.threads import fork_waits, within

logger = logging.getLogger("xqajit")

LABEL = "xqajit-bundle.json"  # who exported last, and with which compilers anyone has
ANSWER_SECONDS = 8.0
UPLOAD_SECONDS = 60.0
REST_SECONDS = 60.0  # after a slow failure, so that not every kernel waits for a store that is down
_SLOW_SECONDS = 1.0
_MOST_COMPILERS = 16  # each costs a request for a kernel that the bundle lacks
_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "https", "https": "https"}
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


class Bundle:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise InputError(f"bundle={location!r} must be a folder or a URL")
        location = os.fspath(location)
        self._is_url = "://" in location
        self._location = location if self._is_url else os.path.abspath(os.path.expanduser(location))
        self.protocol = location.partition("://")[0] if self._is_url else "file"
        if self.protocol in ("http", "https") and "?" in location:
            raise InputError(f"bundle={str(self).partition('?')[0]}?… must name a folder, without a query")
        self._reasons: dict[str, str] = {}  # why a key could not be read, as the rest of a sentence
        self._warned = False
        self._compilers: list[str] | None = None
        self._slow_failure, self._resting_until = "", 0.0
        self._file_system()  # so that a missing package shows at start-up

    def __str__(self) -> str:
        return _CREDENTIALS.sub("", self._location)

    def get(self, key: str) -> Entry | None:
        try:
            return Entry.decode(self._read(key + SUFFIX), key)
        except FileNotFoundError:
            self._reasons.pop(key, None)
        except DamagedEntry as error:
            self._reasons[key] = f"has it, but {error}; export it again"
            logger.warning("ignoring %s%s in the bundle %s: %s", key, SUFFIX, self, error)
        except Exception as error:  # each store's client has errors of its own
            self._reasons[key] = f"cannot be read: {describe(error)}"
            if not self._warned:
                self._warned = True
                logger.warning("the bundle %s %s", self, self._reasons[key])
        return None

    def newer_compilers(self) -> list[str]:
        """Returns the newer versions of the loaded NVRTC's major release that have exported here, the newest first."""
        if self._compilers is None:
            with suppress(Exception):  # `get` reports a store that is down, and the next kernel asks again
                self._compilers = self._read_compilers()
        return [each for each in self._compilers or () if compilers.is_newer_release(each, nvrtc.version())]

    def _read_compilers(self) -> list[str]:
        try:
            label = json.loads(self._read(LABEL))
            named = {each for each in [label["NVRTC"], *label.get("compilers", ())] if compilers.numbers(each)}
        except (FileNotFoundError, PermissionError, ValueError, KeyError, TypeError, RecursionError):
            return []
        return sorted(named, key=compilers.numbers, reverse=True)[:_MOST_COMPILERS]

    def why_missing(self, key: str) -> str:
        return f"The bundle {self} {self._reasons.get(key) or self.problem() or 'lacks it'}."

    def problem(self) -> str | None:
        """Returns what keeps the whole bundle from serving this process, as the rest of a sentence."""
        try:
            label = json.loads(self._read(LABEL))
            theirs = {name: label[name] for name in _label()}
        except FileNotFoundError:
            return f"does not exist, or was not made by `xqajit warm --export`: it has no {LABEL}"
        except (ValueError, KeyError, TypeError, RecursionError):
            return f"has a damaged {LABEL}; export it again"
        except Exception as error:
            return f"cannot be read: {describe(error)}"
        for name, ours in _label().items():
            has_usable_compiler = name == "NVRTC" and (self.newer_compilers() or ours in (self._compilers or ()))
            if theirs[name] != ours and not has_usable_compiler:
                return (
                    f"was exported with {name} {theirs[name]}, and this process has {name} {ours}; "
                    f"install the same {name} version on both sides, or export it again"
                )
        return None

    def start_export(self) -> None:
        """Starts an export with a quick write, so that a store that cannot be written shows before anything is
        compiled.
        """
        if self.protocol in ("http", "https"):
            raise InputError(f"{self} can only be read; export to a folder or to s3://, and serve that")
        system, root = self._file_system()
        if not system.async_impl:  # an object store has no folders, and this would create a mistyped bucket
            self._ask(ANSWER_SECONDS, lambda: system.makedirs(root, exist_ok=True))
        label = _label() | {"compilers": list(dict.fromkeys([nvrtc.version(), *self._read_compilers()]))}
        self._write(LABEL, json.dumps(label).encode() + b"\n", ANSWER_SECONDS)

    def put(self, entry: Entry) -> None:
        """Adds a kernel to the bundle. It leaves a whole file as it is, and replaces a damaged one."""
        try:
            Entry.decode(self._read(entry.key + SUFFIX), entry.key)
        except (OSError, DamagedEntry):
            self._write(entry.key + SUFFIX, entry.encode(), UPLOAD_SECONDS)

    def _read(self, name: str) -> bytes:
        system, root = self._file_system()
        return self._ask(ANSWER_SECONDS, lambda: system.cat_file(f"{root}/{name}"))

    def _write(self, name: str, data: bytes, seconds: float) -> None:
        """Writes a file so that a reader sees all of it or none."""
        system, root = self._file_system()
        path, partial = f"{root}/{name}", f"{root}/.{os.urandom(8).hex()}.partial"

        def write() -> None:
            if system.async_impl:  # an object appears at once
                system.pipe_file(path, data)
                return
            try:
                system.pipe_file(partial, data)
                system.mv(partial, path)
            finally:
                with suppress(OSError):
                    system.rm_file(partial)

        self._ask(seconds, write)

    def _ask(self, seconds: float, request: Callable[[], Any]) -> Any:
        started = time.monotonic()
        if started < self._resting_until:
            raise TimeoutError(self._slow_failure)
        try:
            return within(seconds, request)
        except (FileNotFoundError, PermissionError):  # an answer; S3 gives the second for a missing file too
            raise
        except Exception as error:
            if time.monotonic() - started > _SLOW_SECONDS:
                self._slow_failure, self._resting_until = describe(error), time.monotonic() + REST_SECONDS
            raise

    def _file_system(self) -> tuple[Any, str]:
        """Asks fsspec for the file system each time: it keeps one for each process, and a parent's is of no use after a
        fork.
        """
        with fork_waits():
            import fsspec

        if not self._is_url:
            return fsspec.filesystem("file"), self._location
        try:
            system, root = fsspec.url_to_fs(self._location)
        except (ImportError, ValueError) as error:
            extra = _EXTRAS.get(self.protocol)
            advice = f"; install xqajit with the extra {extra}, as in pip install '.[{extra}]'" if extra else ""
            raise InputError(f"bundle={self} cannot be opened: {describe(error)}{advice}") from None
        return system, root.rstrip("/")


def describe(error: Exception) -> str:
    """Describes an error in one line, without the password of any URL in it."""
    return _CREDENTIALS.sub("", " ".join(str(error).split())) or type(error).__name__


def _label() -> dict[str, Any]:
    from importlib.metadata import PackageNotFoundError, version

    try:
        release = version("xqajit")
    except PackageNotFoundError:  # run from a source tree
        release = "unreleased"
    return {"format": FORMAT, "NVRTC": nvrtc.version(), "xqajit": release}
