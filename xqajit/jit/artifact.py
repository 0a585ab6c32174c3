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
    """A compiled kernel, with its cache key, its code and the resources that it uses.

    `stack_bytes` includes spills, and `shared_bytes` both static and dynamic shared memory. `origin` says where the
    engine found it: "memory", "disk", "bundle" or "compiled". `compile_seconds` is the time of its first compile.
    """

    key: str
    source: str = field(repr=False)
    cubin: bytes = field(repr=False)
    ptx: str = field(repr=False)
    registers: int
    stack_bytes: int
    shared_bytes: int
    origin: Origin
    compile_seconds: float


def key_of(source: str, arch: Arch, compiler: str | None = None) -> str:
    """Returns a source's cache key under the loaded NVRTC, or under another version.

    The options name the architecture.
    """
    compiler = compiler or nvrtc.version()
    how = [compiler, nvrtc.options(arch, compilers.numbers(compiler))]
    return hashlib.sha256(json.dumps(how).encode() + source.encode()).hexdigest()
