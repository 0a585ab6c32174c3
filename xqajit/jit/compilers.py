"""What is known of NVRTC's versions: which one's kernels serve another, and which ones have a fault."""

import re

from xqajit.jit.arch import Arch

FIRST_FIXED = "13.2.86"  # of CUDA 13.2 Update 2, whose notes list the fault as 6111901
WAY_OUT = (
    f"install nvidia-cuda-nvrtc {FIRST_FIXED} or later. Where torch pins an older NVRTC 13, run `xqajit warm --export` "
    "in an environment that has the newer one, and name that bundle in XQAJIT_BUNDLES"
)


def numbers(version: object) -> tuple[int, ...]:
    """Returns a version's numbers, or none for text that is no version, as a damaged file may hold."""
    is_version = isinstance(version, str) and re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6}){1,3}", version)
    return tuple(map(int, str(version).split("."))) if is_version else ()


def is_newer_release(theirs: object, ours: str) -> bool:
    """Tells whether a compiler is a newer release with the same major number.

    A driver that loads our cubins loads those of any compiler with the same major number.
    """
    return numbers(theirs)[:1] == numbers(ours)[:1] and numbers(theirs) > numbers(ours)


def is_faulty(version: object, arch: Arch) -> bool:
    """Tells whether a compiler has the stale-register fault on this chip.

    Its fix changes all our kernels for Blackwell, and no other.
    """
    return arch.is_blackwell and numbers(version) < numbers(FIRST_FIXED)


def describe_fault(version: str) -> str:
    return f"NVRTC {version} can leave stale registers after nested branches in kernels for Blackwell"
