"""Renders a plan's templates to CUDA source."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2.ext
from jinja2.lexer import Token, TokenStream

from xqajit import dtypes
from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.jit.template_code import TemplateCode
from xqajit.jit.threads import fork_waits, thread_lock

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has them inside the package, a checkout beside it.
TEMPLATES = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent / "templates"
_OPTIONS: dict[str, Any] = {
    "undefined": jinja2.StrictUndefined,
    "trim_blocks": True,
    "lstrip_blocks": True,
    "keep_trailing_newline": True,
}
_START = "// template: {}\n"


class _MarkStarts(jinja2.ext.Extension):
    """Starts each template's output with a comment that names it."""

    def filter_stream(self, stream: TokenStream) -> Iterable[Token]:
        if stream.name:
            yield Token(1, "data", _START.format(stream.name))
        yield from stream


@cache
def environment() -> jinja2.Environment:
    stored = TemplateCode(_OPTIONS, _START, dtypes.CUDA)  # Jinja applies a filter to a constant when it compiles
    loader = jinja2.FileSystemLoader(TEMPLATES)
    jinja = jinja2.Environment(loader=loader, extensions=[_MarkStarts], bytecode_cache=stored, **_OPTIONS)
    jinja.filters["cuda"] = dtypes.CUDA.__getitem__
    return jinja


def render(plan: Plan, arch: Arch, jinja: jinja2.Environment | None = None) -> str:
    params = plan.params.cuda()
    # Threads that start together would each compile the templates, and a child could inherit Jinja's lock.
    with thread_lock("render"), fork_waits():
        template = (jinja or environment()).get_template(plan.template)
        return template.render(plan.context, arch=arch, entry=plan.entry, threads=plan.threads, params=params)
