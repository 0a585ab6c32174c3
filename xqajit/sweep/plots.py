"""Dot plots, as coordinates: a row for each op and architecture, and a dot for each kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xqajit.sweep.result import Result

LEFT, RIGHT, ROW_HEIGHT = 170, 530, 24  # in the SVG's units
_LANES = (0, -4, 4, -2, 2, -6, 6)  # so that equal values do not hide each other


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    ok: bool
    label: str


@dataclass(frozen=True)
class Plot:
    title: str
    rows: list[tuple[float, str]]
    ticks: list[tuple[float, str]]
    dots: list[Dot]


def plots(results: Sequence[Result]) -> list[Plot]:
    """Draws the plots that have data."""
    measures: list[tuple[str, Callable[[Result], float | None], bool]] = [
        ("Relative error against float64 (exact results are left out)", lambda result: result.error or None, True),
        ("Registers per thread", lambda result: result.built.registers, False),
        ("Shared memory per block, KiB", lambda result: (size := result.built.shared_bytes) and size / 1024, False),
        ("Compile time, seconds", lambda result: result.built.compile_seconds, False),
        ("GPU time of the largest case, µs", lambda result: result.microseconds, False),
        ("GPU bandwidth of the largest case, GB/s", lambda result: result.gigabytes_per_second, False),
    ]
    found = []
    for title, measure, logarithmic in measures:
        if points := [(result, value) for result in results if (value := measure(result)) is not None]:
            found.append(_plot(title, points, logarithmic))
    return found


def _plot(title: str, points: list[tuple[Result, float]], logarithmic: bool) -> Plot:
    values = [value for _, value in points]
    scale = math.log10 if logarithmic else float
    ticks = _decades(min(values), max(values)) if logarithmic else _round_steps(max(values))
    low, high = scale(ticks[0]), scale(ticks[-1])

    def x(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (scale(value) - low) / (high - low), 1)

    rows: dict[str, list[tuple[Result, float]]] = {}
    for result, value in sorted(points, key=lambda point: (point[0].built.spec.op, point[0].built.arch.number)):
        rows.setdefault(f"{result.built.spec.op} {result.built.arch}", []).append((result, value))
    middles = {name: (index + 0.5) * ROW_HEIGHT for index, name in enumerate(rows)}
    dots = [
        Dot(x(value), middles[name] + _LANES[index % len(_LANES)], result.ok, f"{result.built.spec}: {value:.3g}")
        for name, members in rows.items()
        for index, (result, value) in enumerate(members)
    ]
    labels = [(x(tick), f"1e{round(math.log10(tick))}" if logarithmic else f"{tick:g}") for tick in ticks]
    return Plot(title, [(y, name) for name, y in middles.items()], labels, sorted(dots, key=lambda dot: not dot.ok))


def _decades(smallest: float, largest: float) -> list[float]:
    first, last = math.floor(math.log10(smallest)), math.floor(math.log10(largest)) + 1
    step = math.ceil((last - first) / 7)
    return [10.0**power for power in range(first, last + step, step)]


def _round_steps(largest: float) -> list[float]:
    largest = largest or 1
    unit = 10.0 ** math.floor(math.log10(largest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6 >= largest)
    return [step * index for index in range(math.ceil(largest / step) + 1)]
