"""The sweep's results as one HTML page, which loads nothing."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from xqajit.jit import nvrtc
from xqajit.jit.arch import Arch
from xqajit.jit.spec import Spec
from xqajit.sweep import plots
from xqajit.sweep.result import Result


def render_report(results: Sequence[Result]) -> str:
    grid: dict[Spec, dict[Arch, tuple[int, Result]]] = {}
    for number, result in enumerate(results):
        grid.setdefault(result.built.spec, {})[result.built.arch] = number, result
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return jinja.get_template("report.html").render(
        results=results,
        grid=grid,
        archs=sorted({result.built.arch for result in results}, key=lambda arch: arch.number),
        plots=plots.plots(results),
        row_height=plots.ROW_HEIGHT,
        left=plots.LEFT,
        right=plots.RIGHT,
        compiler=nvrtc.version(),
    )
