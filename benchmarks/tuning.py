"""The plans that are worth trying for a workload."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from operator import itemgetter
from typing import Any

import xqajit
from benchmarks.tables import Row, by_case, markdown
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of
from xqajit.jit.spec import Spec

CHOICES: dict[str, tuple[Any, ...]] = {
    "family": ("mma", "wgmma"),
    "tile_tokens": (16, 32, 64, 128),
    "stages": (2, 3, 4, 6),
    "warps": (2, 4, 8),
    "blocks_per_sm": (1, 2, 3, 4),
}


def plan_of(spec: Spec, arch: Arch) -> dict[str, Any]:
    choices = op_of(spec).plan(spec, arch).choices
    return {name: choices[name] for name in CHOICES}


def candidates(spec: Spec, arch: Arch, most: int) -> list[Spec]:
    """The planner's own spec, then the plans that fit, those nearest to it first."""
    default, fitting = plan_of(spec, arch), {}
    for values in product(*CHOICES.values()):
        try:
            tuned = replace(spec, **dict(zip(CHOICES, values, strict=True)))
            fitting[tuple(plan_of(tuned, arch).items())] = tuned
        except xqajit.SpecError:
            continue
    fitting.pop(tuple(default.items()), None)
    nearest = sorted(fitting, key=lambda plan: len(set(plan) - set(default.items())))
    return [spec, *(fitting[plan] for plan in nearest)][:most]


def compile_all(specs: list[Spec], arch: Arch) -> None:
    """Fills the disk cache on every core. A plan that does not compile fails again, and is reported, in its turn."""
    engine = xqajit.Engine()
    with ThreadPoolExecutor() as pool:
        for spec in specs:
            pool.submit(engine.compile, spec, arch)


def best_table(rows: list[Row]) -> str:
    lines = []
    for name, tried in by_case(rows).items():
        default, timed = tried[0], [row for row in tried if "seconds" in row]
        counts = [len(tried), len(tried) - len(timed)]
        if not timed:
            lines.append([name, *counts, *[""] * (len(CHOICES) + 2)])
            continue
        best = min(timed, key=itemgetter("seconds"))
        gain = f"{default['seconds'] / best['seconds']:.3f}" if "seconds" in default else ""
        lines.append([name, *counts, *best["plan"].values(), f"{best['seconds'] * 1e6:,.1f}", gain])
    return markdown(["Case", "Tried", "Failed", *CHOICES, "µs", "× planner's"], lines)
