"""Jinja's code for the templates, kept in the disk cache. Making it takes a hundred times as long as a hit."""

import marshal
import zlib
from contextlib import suppress

from xqajit.files import replacing
from xqajit.jit.render import COMPILED, STAMP
from xqajit.jit.store import Store


class TemplateCode:
    """It only saves time, so a file that is missing, damaged or cannot be written is passed over in silence."""

    def __init__(self, store: Store) -> None:
        self._store, self._path = store, store.folder / "templates.bin"
        self._on_disk: dict[str, str] | None = None  # the checksum of each template's source

    def restore(self) -> None:
        if self._on_disk is not None:
            return
        self._on_disk = {}
        with suppress(OSError, zlib.error):  # zlib has a checksum
            self._store.require_private()
            stamp, _, code = zlib.decompress(self._path.read_bytes()).partition(b"\n")
            for name, compiled in marshal.loads(code).items() if stamp == STAMP else ():
                COMPILED.setdefault(name, compiled)
                self._on_disk[name] = compiled[0]

    def keep(self) -> None:
        """Writes the file again if this process has compiled a template that it lacks."""
        compiled = dict(COMPILED)
        checksums = {name: checksum for name, (checksum, _) in compiled.items()}
        if self._on_disk in (None, checksums):
            return
        self._on_disk = checksums
        with suppress(OSError):
            self._store.require_private()
            with replacing(self._path) as partial:
                partial.write_bytes(zlib.compress(STAMP + b"\n" + marshal.dumps(compiled), 1))
