"""A compiled kernel as the disk cache and bundles hold it: a fixed prefix, a JSON header, the cubin and the PTX."""

import json
import re
import struct
import zlib
from dataclasses import dataclass

from xqajit.jit.nvrtc import Binary

FORMAT = 1
SUFFIX = ".xqk"
FILE_NAME = re.compile(rf"[0-9a-f]{{64}}\{SUFFIX}")
_MAGIC = b"xqajit"
_PREFIX = struct.Struct("<6sHI")  # the magic, the format, and the CRC-32 of all that follows
_SIZES = struct.Struct("<III")  # of the header, the cubin and the PTX


class DamagedEntry(ValueError):
    """Bytes that are not the whole entry that was asked for."""


@dataclass(frozen=True)
class Entry:
    key: str
    kernel: str  # for people: the first spec that was compiled to this key
    arch: str
    compiler: str
    compile_seconds: float
    binary: Binary

    def encode(self) -> bytes:
        """Returns the entry's bytes.

        Nothing is compressed: inflating a kernel takes longer than all the rest of a cache hit.
        """
        resources = [self.binary.registers, self.binary.stack_bytes, self.binary.static_shared_bytes]
        header = {name: value for name, value in vars(self).items() if name != "binary"} | {"resources": resources}
        parts = [json.dumps(header).encode(), self.binary.cubin, self.binary.ptx.encode()]
        body = b"".join([_SIZES.pack(*map(len, parts)), *parts])
        return _PREFIX.pack(_MAGIC, FORMAT, zlib.crc32(body)) + body

    @classmethod
    def decode(cls, data: bytes, key: str) -> "Entry":
        if len(data) < _PREFIX.size + _SIZES.size or not data.startswith(_MAGIC):
            raise DamagedEntry("it is not a kernel file")
        _, version, checksum = _PREFIX.unpack_from(data)
        if version != FORMAT:
            raise DamagedEntry(f"it has format {version}, and this xqajit reads format {FORMAT}")
        body = memoryview(data)[_PREFIX.size :]
        header_size, cubin_size, ptx_size = _SIZES.unpack_from(body)
        cubin_at = _SIZES.size + header_size
        ptx_at = cubin_at + cubin_size
        if len(body) != ptx_at + ptx_size or zlib.crc32(body) != checksum:
            raise DamagedEntry("its checksum does not match")
        try:
            header = json.loads(bytes(body[_SIZES.size : cubin_at]))
            binary = Binary(bytes(body[cubin_at:ptx_at]), str(body[ptx_at:], "utf-8"), *header.pop("resources"))
            entry = cls(**header, binary=binary)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise DamagedEntry("its header cannot be read") from error
        if not (_has_declared_types(entry) and _has_declared_types(binary)):
            raise DamagedEntry("its header has a value of the wrong type")
        if entry.key != key:
            raise DamagedEntry("it holds another kernel than its name says")
        return entry


def _has_declared_types(record: Entry | Binary) -> bool:
    """Tells whether each field has its declared type.

    JSON has one type for all numbers, so a float may have come back as an integer.
    """
    declared = {name: int | float if kind is float else kind for name, kind in type(record).__annotations__.items()}
    return all(isinstance(getattr(record, name), kind) for name, kind in declared.items())
