"""The figures that need no GPU."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.report import blackwell, counts, host_time, indexer, start_up, targets
from benchmarks.tables import markdown
from xqajit.jit import nvrtc


def gather(baseline: Path | None, defines: Sequence[str], repeats: int) -> dict[str, Any]:
    machine = (
        f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, NVRTC {nvrtc.version()}"
    )
    seconds = start_up.measure(baseline, defines, repeats)
    host_seconds = host_time.measure(repeats)
    counted = {"counts": counts.measure(), "targets": targets.measure(), "main_loops": counts.main_loops()}
    counted["blackwell"] = blackwell.measure()
    counted["indexer"] = indexer.measure()
    return {"machine": machine, "repeats": repeats, "seconds": seconds, "host_seconds": host_seconds} | counted


def _duration(seconds: float) -> str:
    unit, name = (1, "s") if seconds >= 0.1 else (1e-3, "ms") if seconds >= 1e-4 else (1e-6, "µs")
    return f"{seconds / unit:.3g} {name}"


def _table(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return "None, since nvdisasm is missing. The extra `bench` has it."
    return markdown(list(rows[0]), [list(row.values()) for row in rows])


def as_markdown(figures: dict[str, Any]) -> str:
    times = [(name, _duration(seconds)) for name, seconds in figures["seconds"].items()]
    calls = [
        (name, f"{1e6 * known:.3g}", f"{1e6 * new:.3g}", f"{new / known:.1f}")
        for name, (known, new) in figures["host_seconds"].items()
    ]
    return "\n\n".join(
        [
            f"Times on the host, each the best of {figures['repeats']} ({figures['machine']}):",
            markdown(["Figure", "Time"], times),
            "Python's CPU time for a call, up to its launches:",
            markdown(["Interface", "Known counts, µs", "New counts, µs", "New over known"], calls),
            "Counts from the emulator and the plans. They are not measurements of a GPU:",
            _table(figures["counts"]),
            "Counts for the chips that are not simulated:",
            _table(figures["targets"]),
            "Counts for the indexer's whole launches on one SM, with 64 heads of 128 and a packed cache:",
            _table(figures["indexer"]),
            "SASS instructions of one warp in one iteration of the main loop on the A100, by pipe:",
            _table(figures["main_loops"]),
            "Cycles that a tile of a tcgen05 kernel asks of each pipe. They are counted, not measured on a GPU:",
            _table(figures["blackwell"]),
        ]
    )
