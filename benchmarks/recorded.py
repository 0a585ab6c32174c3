"""The simulated times of the benchmark's cases, which CI holds the kernels to and a GPU run is compared with.

`python -m benchmarks simulate --record` writes them.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.cases import CASES, FP8
from benchmarks.results import save
from benchmarks.tables import Row
from benchmarks.workloads.attention import XQA_GENERAL, XQA_HOPPER, Attention

PATH = Path(__file__).with_name("recorded.json")
_KEPT = ("case", "contender", "shrunk", "seconds", "cycles")


def read() -> list[Row]:
    return json.loads(PATH.read_text(encoding="utf-8"))["rows"]


def record(rows: Sequence[Row], nvrtc: str) -> None:
    """Other cases and contenders keep their times."""
    timed = [{key: row[key] for key in _KEPT if key in row} for row in rows if "cycles" in row]
    save(PATH, nvrtc=nvrtc, rows=list({(row["case"], row["contender"]): row for row in read() + timed}.values()))


def beside_measured(row: Row) -> Row:
    """Adds `simulated_seconds` where the simulator ran the same kernel on the case at its full size."""
    kernel = _kernel_of_xqa(row["case"]) if row["contender"] == "FlashInfer XQA" else row["contender"]
    for simulated in read():
        if (simulated["case"], simulated["contender"]) == (row["case"], kernel) and "shrunk" not in simulated:
            return row | {"simulated_seconds": simulated["seconds"]}
    return row


def _kernel_of_xqa(case: str) -> str:
    """The one that FlashInfer launches on Hopper."""
    work = CASES[case]
    return XQA_HOPPER if isinstance(work, Attention) and work.kv_dtype == FP8 and work.queries == 1 else XQA_GENERAL
