"""The figures that need no GPU."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.report import counts, host_time, start_up
from benchmarks.tables import markdown
from xqajit.jit import nvrtc


def gather(baseline: Path | None, defines: Sequence[str], repeats: int) -> dict[str, Any]:
    machine = (
        f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, NVRTC {nvrtc.version()}"
    )
    seconds = start_up.measure(baseline, defines, repeats) | host_time.measure(repeats)
    return {"machine": machine, "repeats": repeats, "seconds": seconds, "counts": counts.measure()}


def _duration(seconds: float) -> str:
    unit, name = (1, "s") if seconds >= 0.1 else (1e-3, "ms") if seconds >= 1e-4 else (1e-6, "µs")
    return f"{seconds / unit:.3g} {name}"


def as_markdown(figures: dict[str, Any]) -> str:
    times = [(name, _duration(seconds)) for name, seconds in figures["seconds"].items()]
    counted = figures["counts"]
    return "\n\n".join(
        [
            f"Times on the host, each the best of {figures['repeats']} ({figures['machine']}):",
            markdown(["Figure", "Time"], times),
            "Counts from the emulator and the plans. They are not measurements of a GPU:",
            markdown(list(counted[0]), [list(row.values()) for row in counted]),
        ]
    )
