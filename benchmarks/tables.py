"""Results as Markdown and as a plot."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from xqajit.files import replacing

Row = dict[str, Any]


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def by_case(rows: Iterable[Row]) -> dict[str, list[Row]]:
    cases: dict[str, list[Row]] = {}
    for row in rows:
        cases.setdefault(row["case"], []).append(row)
    return cases


def with_ratios(rows: Sequence[Row]) -> list[Row]:
    """Adds each row's speed over that of the best peer and of the copy. Above 1 is faster."""
    rated = []
    for case in by_case(rows).values():
        for row in case:
            ratios = {}
            for key, role in (("over_best_peer", "peer"), ("over_copy", "copy")):
                marks = [other["seconds"] for other in case if other["role"] == role and "seconds" in other]
                if marks and "seconds" in row and row["role"] != "copy":
                    ratios[key] = min(marks) / row["seconds"]
            rated.append(row | ratios)
    return rated


def _figure(row: Row, key: str, unit: float, digits: int) -> str:
    return f"{row[key] / unit:,.{digits}f}" if key in row else ""


def results_table(rows: Sequence[Row]) -> str:
    columns = {
        "µs": ("seconds", 1e-6, 1),
        "simulated H100 µs": ("simulated_seconds", 1e-6, 1),
        "GB/s": ("bytes_per_second", 1e9, 0),
        "TFLOPS": ("flops_per_second", 1e12, 0),
        "× best peer": ("over_best_peer", 1, 2),
        "× copy": ("over_copy", 1, 2),
        "host µs": ("host_seconds", 1e-6, 1),
    }
    lines = [
        [
            row["case"],
            row["contender"],
            *(_figure(row, *column) for column in columns.values()),
            "" if row["status"] == "ok" else f"{row['status']}: {row['note'][:90]}",
        ]
        for row in rows
        if row["status"] != "missing"
    ]
    missing = {row["contender"]: row["note"] for row in rows if row["status"] == "missing"}
    notes = "".join(f"\n- {name} is missing: {note}" for name, note in missing.items())
    return f"{markdown(['Case', 'Contender', *columns, 'Note'], lines)}\n{notes}".rstrip()


def status_cells(row: Row) -> list[str]:
    return [row["case"], row["contender"], row["status"], row.get("note", "")[:90]]


def plot(rows: Sequence[Row], title: str, path: Path) -> None:
    """A panel for each case, with a bar for each contender's time."""
    from matplotlib.figure import Figure

    cases = by_case(rows).items()
    across = min(len(cases), 4)
    down = -(-len(cases) // across)
    figure = Figure(figsize=(4.2 * across, 0.6 + 1.9 * down), layout="constrained")
    figure.suptitle(f"Microseconds per call on {title}; shorter is faster")
    colours = {"ours": "#1f77b4", "peer": "#ff7f0e", "copy": "#999999"}
    for index, (name, case) in enumerate(cases, 1):
        axes = figure.add_subplot(down, across, index, title=name)
        times = [row.get("seconds", 0) * 1e6 for row in case]
        bars = axes.barh([row["contender"] for row in case], times, color=[colours[row["role"]] for row in case])
        axes.bar_label(bars, [_figure(row, "seconds", 1e-6, 1) or row["status"] for row in case], padding=3)
        axes.set(xlim=(0, 1.4 * max(times) or 1), xticks=[])
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=100)
