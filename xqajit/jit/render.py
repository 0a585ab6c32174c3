"""Plan to CUDA source."""

from functools import cache
from pathlib import Path

import jinja2

from xqajit import dtypes
from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has them inside the package, a checkout beside it.
TEMPLATES = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent / "templates"


@cache
def environment() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters["cuda"] = dtypes.CUDA.__getitem__
    return jinja


def render(plan: Plan, arch: Arch) -> str:
    template = environment().get_template(plan.template)
    return template.render(plan.context, arch=arch, entry=plan.entry, threads=plan.threads, params=plan.params.cuda())
