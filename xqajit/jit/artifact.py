"""A compiled kernel, and the key that names it."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Literal

from xqajit.jit import compilers, nvrtc
from xqajit.jit.arch import Arch

Origin = Literal["memory", "disk", "bundle", "compiled"]


@dataclass(frozen=True)
class Artifact:
    key: str
    source: str = field(repr=False)
    cubin: bytes = field(repr=False)
    ptx: str = field(repr=False)
    registers: int
    stack_bytes: int  # spills included
    shared_bytes: int  # static and dynamic
    origin: Origin
    compile_seconds: float  # when it was compiled, wherever that was


def key_of(source: str, arch: Arch, compiler: str | None = None) -> str:
    """Under the loaded NVRTC, or under another version. The options name the architecture."""
    compiler = compiler or nvrtc.version()
    how = [compiler, nvrtc.options(arch, compilers.numbers(compiler))]
    return hashlib.sha256(json.dumps(how).encode() + source.encode()).hexdigest()
