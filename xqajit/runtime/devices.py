"""The driver and its GPUs. A child process asks, since a process that has initialised CUDA cannot fork.

This file is that child too, and needs only the standard library.
"""

import ctypes
import json
import subprocess
import sys
from functools import cache
from typing import NamedTuple

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76
_TIMEOUT_SECONDS = 60


class Driver(NamedTuple):
    cuda_version: int  # 13000 for CUDA 13.0, and 0 without a driver
    archs: list[str]  # one for each visible GPU
    problem: str  # why there is none


def _ask_driver() -> Driver:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return Driver(0, [], f"no NVIDIA driver: {error}")

    def number(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        getattr(cuda, function)(ctypes.byref(value), *arguments)
        return value.value

    version = number("cuDriverGetVersion")
    if status := cuda.cuInit(0):
        name = ctypes.c_char_p(b"error %d" % status)
        cuda.cuGetErrorName(status, ctypes.byref(name))
        return Driver(version, [], f"the driver offers no GPU: {(name.value or b'unknown error').decode()}")
    archs = []
    for ordinal in range(number("cuDeviceGetCount")):
        device = number("cuDeviceGet", ordinal)
        major = number("cuDeviceGetAttribute", _COMPUTE_CAPABILITY_MAJOR, device)
        archs.append(f"sm_{major}{number('cuDeviceGetAttribute', _COMPUTE_CAPABILITY_MINOR, device)}")
    return Driver(version, archs, "")


@cache
def probe() -> Driver:
    command = [sys.executable, "-I", "-S", __file__]
    try:
        child = subprocess.run(command, capture_output=True, check=True, timeout=_TIMEOUT_SECONDS)
    except subprocess.SubprocessError as error:
        return Driver(0, [], f"the driver did not answer: {error}")
    return Driver(**json.loads(child.stdout.splitlines()[-1]))


def present_archs() -> list[str]:
    """Returns the architectures of the visible GPUs, each once."""
    return list(dict.fromkeys(probe().archs))


def ordinal_of(number: int) -> int | None:
    """Returns the first GPU of an architecture, by its number: the driver's names lack the suffix of a build, as in
    sm_90a.
    """
    return next((ordinal for ordinal, name in enumerate(probe().archs) if name == f"sm_{number}"), None)


if __name__ == "__main__":
    print(json.dumps(_ask_driver()._asdict()))
