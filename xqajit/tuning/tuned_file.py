"""The manifest that `xqajit tune` writes."""

from collections.abc import Iterable
from pathlib import Path

from xqajit.errors import InputError
from xqajit.files import replacing
from xqajit.jit.arch import Arch
from xqajit.jit.manifest.entries import VERSION
from xqajit.jit.spec import Spec
from xqajit.selection.manifest import read_manifest


class TunedFile:
    """One entry for each kernel. Those of earlier runs stay until their kernel is tuned again."""

    def __init__(self, path: Path, arch: Arch) -> None:
        self._path, self._title = path, f"# Plans for {arch}, written by `xqajit tune`."
        if path.exists() and not path.read_bytes().startswith(self._title.encode()):
            raise InputError(f"{path} exists, and `xqajit tune` did not write it for {arch}; choose another --output")
        self._entries = {spec.tuning_key(): spec for spec in (read_manifest(path) if path.exists() else ())}

    def include(self, specs: Iterable[Spec]) -> None:
        """Adds these specs, so that the file lists the whole selection for `xqajit warm`, wherever the run
        is stopped.
        """
        for spec in specs:
            self._entries.setdefault(spec.tuning_key(), spec)
        self._write()

    def replace(self, spec: Spec) -> None:
        self._entries[spec.tuning_key()] = spec
        self._write()

    def _write(self) -> None:
        parts = [f"{self._title}\nversion = {VERSION}", *(spec.manifest_entry() for spec in self._entries.values())]
        with replacing(self._path) as partial:
            partial.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
