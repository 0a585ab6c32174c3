"""A stand-in for a GPU, beneath the real CuPy and the real cuda.bindings. It runs launches on the emulator.

`python -m tests.runtime.double COMMAND...` runs a command, and every Python that it starts, on it.
It is a Hopper, unless the variable GPU_DOUBLE names another compute capability, such as 80.
"""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


def environment(folder):
    """Builds the driver's stub in `folder`, and gives the variables that put a process on the double."""
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", f"{folder}/libcuda.so.1", HERE / "libcuda.c"],
        check=True,
    )
    return os.environ | {
        "GPU_DOUBLE": os.environ.get("GPU_DOUBLE", "90"),
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join([str(HERE / "site"), str(ROOT)]),
    }
