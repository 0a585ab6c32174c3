"""Simulated times as Markdown and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.simulator.profile import Line
from benchmarks.tables import Row, by_case, markdown
from xqajit.files import replacing

CAVEAT = "Simulated H100, not measured. The model is within 6% of XQA's published times, and up to 24% fast on wgmma."
_SMALLEST_SHARE = 0.005  # of a launch's cycles, for a line of a profile


def _seconds(case: Sequence[Row], role: str) -> float | None:
    return min((row["seconds"] for row in case if row["role"] == role and "seconds" in row), default=None)


def over_xqa(rows: Sequence[Row]) -> dict[str, float]:
    """Our time over that of XQA's better kernel, for the cases that both ran."""
    times = {name: (_seconds(case, "ours"), _seconds(case, "peer")) for name, case in by_case(rows).items()}
    return {name: ours / theirs for name, (ours, theirs) in times.items() if ours and theirs}


def times_table(rows: Sequence[Row]) -> str:
    ratios, lines = over_xqa(rows), []
    for name, case in by_case(rows).items():
        times = [_seconds(case, role) for role in ("ours", "peer", "limit")]
        notes = [f"shrunk {case[0]['shrunk']}"] if "shrunk" in case[0] else []
        notes += [f"{row['contender']}: {row['note'][:200]}" for row in case if row["status"] in ("wrong", "failed")]
        figures = [f"{ratios[name]:.2f}" if name in ratios else "", f"{case[0].get('dram_over_least', 0):.2f}"]
        lines.append([name, *(f"{1e6 * time:.1f}" if time else "" for time in times), *figures, "; ".join(notes)])
    table = markdown(["Case", "xqajit, µs", "XQA, µs", "Limit, µs", "Over XQA", "DRAM over least", "Note"], lines)
    if len(ratios) < 2:
        return table
    worst = max(ratios, key=ratios.__getitem__)
    mean = f"The geometric mean over XQA is {geometric_mean(ratios.values()):.2f} in {len(ratios)} cases"
    return f"{table}\n\n{mean}, and the worst is {ratios[worst]:.2f}, in {worst}."


def profile_table(lines: Sequence[Line]) -> str:
    least = _SMALLEST_SHARE * sum(line.cycles for line in lines)
    cells = [
        [line.first_cycle, line.cycles, line.instructions, line.place, f"`{line.text[:80]}`"]
        for line in lines
        if line.cycles >= least
    ]
    return markdown(["First at cycle", "Cycles", "Instructions", "Template line", "Code"], cells)


def plot(rows: Sequence[Row], path: Path) -> None:
    """Each case's times over the hardware's limit, and where XQA ran, ours over its."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import ScalarFormatter

    cases, ratios = by_case(rows), over_xqa(rows)
    limits = {name: 1e6 * (_seconds(case, "limit") or 0) for name, case in cases.items()}
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(CAVEAT)
    times, gains = figure.subplots(1, 2, sharex=True)
    for role, label, colour in (("peer", "XQA's better kernel", "#ff7f0e"), ("ours", "xqajit", "#1f77b4")):
        points = {name: 1e6 * time for name, case in cases.items() if (time := _seconds(case, role))}
        times.scatter([limits[name] for name in points], list(points.values()), 14, colour, label=label)
    times.axline((10, 10), (100, 100), color="#999999", linewidth=1, label="the hardware's limit")
    times.set(xscale="log", yscale="log", ylabel="Time of a call, µs")
    times.legend(frameon=False)
    gains.scatter([limits[name] for name in ratios], list(ratios.values()), 14, "#1f77b4")
    gains.axhline(1, color="#ff7f0e", linewidth=1)
    gains.set(ylabel="xqajit's time over XQA's; lower is faster", ylim=(0, None))
    for axes in (times, gains):
        axes.set(xlabel="The batch's least time, by DRAM or the tensor cores, µs")
        axes.spines[["top", "right"]].set_visible(False)
    times.yaxis.set_major_formatter(ScalarFormatter())
    times.xaxis.set_major_formatter("{x:g}")
    with replacing(path) as partial:
        figure.savefig(partial, dpi=100)
