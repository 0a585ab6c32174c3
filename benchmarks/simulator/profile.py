"""A launch's cycles by template line, in the block that ended last."""

from dataclasses import dataclass

import numpy as np

import xqajit
from benchmarks.simulator.engine import ARCH
from benchmarks.simulator.errors import SimulatorError
from benchmarks.simulator.gpu import Launched
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of
from xqajit.jit.source_map import SourceMap

_WRAPPERS = "ptx/", "tile/", "common/", "attention/block.cuh"  # their lines say less than those of their callers


@dataclass
class Line:
    place: str  # template:line
    text: str
    first_cycle: int
    cycles: int = 0  # that the warp spent on the line's instructions, or waited for their operands
    instructions: int = 0


def by_template_line(launched: Launched, spec: xqajit.Spec, warp: int) -> list[Line]:
    """In the order in which the warp first reached them."""
    if launched.samples is None or warp >= len(launched.samples):
        raise SimulatorError(f"{launched.cubin.name} has no profile of a warp {warp}")
    arch = Arch.parse(ARCH)
    source = SourceMap(op_of(spec).plan(spec, arch), arch).lines
    samples, lines = launched.samples[warp], dict[str, Line]()
    reached = np.flatnonzero(samples["issues"])
    for pc in reached[np.argsort(samples["first_issue"][reached])]:
        callers = [source[number - 1] for number in launched.cubin.listing.lines[pc] if number <= len(source)]
        place, text = next((each for each in callers if not each[0].startswith(_WRAPPERS)), ("unknown", ""))
        cycles, issues, first_issue = samples[pc].tolist()
        line = lines.setdefault(place, Line(place, text, first_issue))
        line.cycles += cycles
        line.instructions += issues
    return list(lines.values())
