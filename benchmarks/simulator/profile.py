"""A launch's cycles by template line, in the block that ended last."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import jinja2.ext
import numpy as np
from jinja2.lexer import Token, TokenStream

import xqajit
from benchmarks.simulator.engine import ARCH
from benchmarks.simulator.errors import SimulatorError
from benchmarks.simulator.gpu import Launched
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of
from xqajit.jit.render import environment

_MARK = re.compile(r"\x01([^\x02]*)\x02")
_WRAPPERS = "ptx/", "common/", "attention/block.cuh"  # their lines say less than those of their callers


@dataclass
class Line:
    place: str  # template:line
    text: str
    first_cycle: int
    cycles: int = 0  # that the warp spent on the line's instructions, or waited for their operands
    instructions: int = 0


class _MarkLines(jinja2.ext.Extension):
    """Ends each rendered line with the template and the line that it came from."""

    def filter_stream(self, stream: TokenStream) -> Iterable[Token]:
        for token in stream:
            if token.type == "data":
                *ended, rest = token.value.split("\n")
                marked = [f"{text}\x01{stream.name}:{number}\x02" for number, text in enumerate(ended, token.lineno)]
                token = token._replace(value="\n".join([*marked, rest]))
            yield token


def template_lines(spec: xqajit.Spec) -> list[tuple[str, str]]:
    """The place and the text of each line of the spec's source."""
    arch = Arch.parse(ARCH)
    marking = environment().overlay(extensions=[_MarkLines], cache_size=0, bytecode_cache=None)
    plan, lines, place = op_of(spec).plan(spec, arch), [], ""
    given = {"arch": arch, "entry": plan.entry, "threads": plan.threads, "params": plan.params.cuda()}
    for marked in reversed(marking.get_template(plan.template).render(plan.context, **given).split("\n")):
        place = [place, *_MARK.findall(marked)][-1]  # the lines of one expression all belong to the line that ends it
        lines.append((place, _MARK.sub("", marked).strip()))
    return lines[::-1]


def by_template_line(launched: Launched, spec: xqajit.Spec, warp: int) -> list[Line]:
    """In the order in which the warp first reached them."""
    if launched.samples is None or warp >= len(launched.samples):
        raise SimulatorError(f"{launched.cubin.name} has no profile of a warp {warp}")
    samples, source, lines = launched.samples[warp], template_lines(spec), dict[str, Line]()
    reached = np.flatnonzero(samples["issues"])
    for pc in reached[np.argsort(samples["first_issue"][reached])]:
        callers = [source[number - 1] for number in launched.cubin.listing.lines[pc] if number <= len(source)]
        place, text = next((each for each in callers if not each[0].startswith(_WRAPPERS)), ("unknown", ""))
        cycles, issues, first_issue = samples[pc].tolist()
        line = lines.setdefault(place, Line(place, text, first_issue))
        line.cycles += cycles
        line.instructions += issues
    return list(lines.values())
