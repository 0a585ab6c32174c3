"""Keeps Jinja's code for the templates between processes. Making it takes a hundred times as long as a disk hit.

It is Python, so it lies in a folder of the user's own, and not among the kernels, which get shared.
"""

import zlib
from contextlib import suppress
from importlib.util import MAGIC_NUMBER

import jinja2
from jinja2.bccache import Bucket

from xqajit.files import replacing, require_private
from xqajit.jit import settings


class TemplateCode(jinja2.BytecodeCache):
    """Jinja's bytecode cache.

    It only saves time, so a file that is missing, damaged or cannot be written is passed over in silence.

    Jinja's own cache on disk raises then, and would run code with a flipped bit. zlib has a checksum.
    """

    def __init__(self, *decided_by: object) -> None:
        """`decided_by` is what else goes into the code. Jinja itself compares a template's source."""
        self._stamp = repr((MAGIC_NUMBER, jinja2.__version__, decided_by))

    def get_cache_key(self, name: str, filename: str | None = None) -> str:
        """Returns a key without the template's path, or each installation would leave its files behind."""
        return super().get_cache_key(name, self._stamp)

    def load_bytecode(self, bucket: Bucket) -> None:
        folder = settings.template_code_dir()
        with suppress(OSError, zlib.error):
            require_private(folder)
            bucket.bytecode_from_string(zlib.decompress((folder / bucket.key).read_bytes()))

    def dump_bytecode(self, bucket: Bucket) -> None:
        folder = settings.template_code_dir()
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            require_private(folder)
            with replacing(folder / bucket.key) as partial:
                partial.write_bytes(zlib.compress(bucket.bytecode_to_string(), 1))
