"""What is built on first use, and kept in the checkout's build folder."""

import hashlib
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from benchmarks.simulator.errors import SimulatorError

FOLDER = Path(__file__).resolve().parents[2] / "build" / "simulator"


def built(name: str, inputs: object, build: Callable[[Path], object]) -> Path:
    """`build` writes a file or a folder at the path that it gets. That happens once for the same `inputs`."""
    path = FOLDER / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}-{name}"
    if not path.exists():
        with FileLock(f"{path}.lock"):
            if not path.exists():
                build(partial := path.with_name(f"partial-{path.name}"))
                partial.rename(path)
    return path


def run_tool(*command: str | Path, options: Sequence[str] = ()) -> str:
    try:
        done = subprocess.run([*command, *options], capture_output=True, text=True)
    except FileNotFoundError as error:
        raise SimulatorError(f"{command[0]} was not found, and the simulator needs it here") from error
    if done.returncode:
        raise SimulatorError(f"{command[0]} failed:\n{done.stderr[-4000:]}")
    return done.stdout
