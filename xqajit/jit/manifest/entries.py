"""Reads a manifest, a TOML file of [[kernel]] and [[model]] entries."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xqajit.errors import SpecError
from xqajit.jit.manifest import toml
from xqajit.jit.manifest.groups import Axes, KernelGroup, blaming, require_known

VERSION = 1


@dataclass(frozen=True)
class ManifestEntry:
    kind: str  # "kernel" or "model"
    table: dict[str, Any]
    path: Path  # of its manifest
    number: int  # among the entries of its kind

    @property
    def where(self) -> str:
        return f"{self.path}, [[{self.kind}]] {self.number}"

    def text(self, name: str, example: str) -> str:
        if not isinstance(self.table.get(name), str):
            raise SpecError(
                f'the entry needs one {name}, such as {name} = "{example}"; it has {", ".join(self.table) or "no key"}'
            )
        return self.table[name]

    def listed(self, name: str) -> list[Any]:
        value = self.table.get(name, [])
        return value if isinstance(value, list) else [value]

    def axes(self, *other_keys: str) -> Axes:
        """Returns the values of each key but the other keys."""
        axes = {name: self.listed(name) for name in self.table if name not in other_keys}
        for name, values in axes.items():
            if not values or not all(isinstance(value, int | float | str) for value in values):
                raise SpecError(f"{name}={self.table[name]!r} must be a value, or a list of one or more")
        return axes

    def kernels(self) -> KernelGroup:
        """Returns the kernels of a [[kernel]] entry."""
        with blaming(self.where):
            op = self.text("op", "decode")
            return KernelGroup(self.where, self.axes("op"), op)


def read_entries(path: str | os.PathLike[str]) -> list[ManifestEntry]:
    if not isinstance(path, str | os.PathLike):
        raise SpecError(f"path={path!r} must be a manifest's path")
    path = Path(os.path.expanduser(path))
    with blaming(str(path)):
        document = toml.read(path)
        # Without a version it is the first, so that the text of a CacheMiss is a manifest by itself.
        version = document.get("version", VERSION)
        if version != VERSION or isinstance(version, bool):
            raise SpecError(f"version={version!r} cannot be read; this xqajit reads version = {VERSION}")
        require_known(document, ("version", "kernel", "model"), "key of a manifest")
        entries = [
            ManifestEntry(kind, table, path, number)
            for kind in document
            if kind != "version"
            for number, table in enumerate(_tables(document, kind), 1)
        ]
    if not entries:
        raise SpecError(f"{path} has no [[kernel]] and no [[model]] entry")
    return entries


def _tables(document: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    tables = document[kind]
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise SpecError(f"each {kind} entry must start with [[{kind}]], in double brackets")
    return tables
