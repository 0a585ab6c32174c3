"""CUDA source to cubin, with no nvcc, GPU or driver."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from cuda.bindings import nvrtc

from xqajit.errors import CompileError, SpecError
from xqajit.jit.arch import Arch
from xqajit.jit.threads import fork_waits

# ptxas succeeds with these, but the kernel is not the one that was written.
_FATAL_NOTES = re.compile(r"\(C75\d\d\)|wgmma.* serialized|setmaxnreg.* ignored")
_SPILLS = re.compile(r"\b[1-9]\d* bytes spill stores")
# Near the register limit, ptxas sometimes spills a value that it chose to work out early.
_FRUGAL = "--ptxas-options=--register-usage-level=1"


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    ptx: str
    registers: int
    stack_bytes: int  # spills included
    static_shared_bytes: int


def _check(status: Any, *results: Any) -> Any:
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"NVRTC failed with {status.name}")
    return results[0] if len(results) == 1 else results


def _read(program: Any, what: str) -> bytes:
    buffer = bytearray(_check(*getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
    _check(*getattr(nvrtc, f"nvrtcGet{what}")(program, buffer))
    return bytes(buffer)


def _text(program: Any, what: str) -> str:
    return _read(program, what).rstrip(b"\0").decode()


@fork_waits()
def _run(source: str, flags: list[str]) -> tuple[bytes, str, str]:
    """Returns the cubin, the PTX and the log."""
    # A relative name would put the working folder into the line information.
    program = _check(*nvrtc.nvrtcCreateProgram(source.encode(), b"/kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = _text(program, "ProgramLog")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"NVRTC failed with {status.name}", log)
        return _read(program, "CUBIN"), _text(program, "PTX"), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
@fork_waits()
def _loaded_release() -> tuple[int, ...]:
    try:
        release = _check(*nvrtc.nvrtcVersion())
    except RuntimeError as error:
        raise CompileError(
            "NVRTC could not be loaded; install it with pip install 'cuda-toolkit[nvrtc]'", str(error)
        ) from error
    if release < (12, 8):
        raise CompileError(f"NVRTC {release[0]}.{release[1]} was loaded, and xqajit needs 12.8 or later")
    return release


def _base_options(release: tuple[int, ...]) -> list[str]:
    # NVRTC's own cache calls cuInit, which breaks a process that forks later.
    return ["--std=c++17", "--minimal", *(["--no-cache"] if release >= (12, 9) else [])]


@cache
def version() -> str:
    """Returns the loaded compiler's version. nvrtcVersion lacks the patch number, which the header of any PTX has."""
    _, ptx, _ = _run("", [*_base_options(_loaded_release()), "--gpu-architecture=compute_80"])
    return re.findall(r"release [\d.]+, V([\d.]+)", ptx)[0]


def options(arch: Arch, release: tuple[int, ...] = ()) -> list[str]:
    """Returns the options for the loaded compiler, or for another release."""
    base = _base_options(release or _loaded_release())
    # Line information lets the emulator, compute-sanitizer and profilers point at the source; the code is the same.
    return [*base, f"--gpu-architecture={arch.target}", "--generate-line-info", "--ptxas-options=--verbose"]


def supported_archs() -> list[Arch]:
    _loaded_release()  # which explains a library that does not load
    return [Arch(number) for number in _check(*nvrtc.nvrtcGetSupportedArchs()) if number >= 80]


def require_support(arch: Arch) -> None:
    if arch not in supported_archs():
        names = ", ".join(map(str, supported_archs()))
        raise SpecError(f"arch={arch} is unknown to NVRTC {version()}, which has {names}")


def compile_source(source: str, arch: Arch) -> Binary:
    flags = options(arch)
    require_support(arch)
    cubin, ptx, log = _run(source, flags)
    if _SPILLS.search(log):
        cubin, ptx, log = min((cubin, ptx, log), _run(source, [*flags, _FRUGAL]), key=lambda run: _stack_bytes(run[2]))
    if _FATAL_NOTES.search(log):
        raise CompileError("ptxas rewrote the kernel's warpgroup code", log)
    return Binary(cubin, ptx, _largest(r"Used (\d+) reg", log), _stack_bytes(log), _largest(r"(\d+) bytes smem", log))


def _stack_bytes(log: str) -> int:
    return _largest(r"(\d+) bytes stack frame", log)


def _largest(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)
