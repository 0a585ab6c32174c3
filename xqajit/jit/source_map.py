"""Maps each line of a kernel's source to the template line that it came from."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import jinja2.ext
from jinja2.lexer import Token, TokenStream

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.jit.render import environment, render

_TAG = re.compile(r"\x01([^\x02]*)\x02")


class SourceLine(NamedTuple):
    place: str  # such as "attention/loader.cuh:45"
    text: str


class _TagLines(jinja2.ext.Extension):
    """Ends each rendered line with a tag that holds its template and its line there."""

    def filter_stream(self, stream: TokenStream) -> Iterable[Token]:
        for token in stream:
            if token.type == "data":
                *ended, rest = token.value.split("\n")
                tagged = [f"{text}\x01{stream.name}:{number}\x02" for number, text in enumerate(ended, token.lineno)]
                token = token._replace(value="\n".join([*tagged, rest]))
            yield token


class SourceMap:
    """Renders the plan a second time, when it is first asked.

    Line numbers in the source itself would change a kernel's cache key whenever a template's Jinja code moved.
    """

    def __init__(self, plan: Plan, arch: Arch) -> None:
        self._plan, self._arch = plan, arch

    @cached_property
    def lines(self) -> list[SourceLine]:
        tagging = environment().overlay(extensions=[_TagLines], cache_size=0, bytecode_cache=None)
        lines, place = [], self._plan.template
        for tagged in reversed(render(self._plan, self._arch, tagging).split("\n")):
            place = [place, *_TAG.findall(tagged)][-1]  # all lines of one expression belong to the line that ends it
            lines.append(SourceLine(place, _TAG.sub("", tagged).strip()))
        return lines[::-1]

    def place(self, number: int) -> str:
        """Returns the template and line behind the source's line of this number, which counts from 1."""
        return self.lines[min(number, len(self.lines)) - 1].place
