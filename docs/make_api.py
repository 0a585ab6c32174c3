"""Writes docs/api.md from the docstrings of the public names. `make docs` runs it."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xqajit
from xqajit.models import Layer, Model, Recurrence
from xqajit.runtime.recipe import Launch

PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = """# API reference

<!-- Made from the docstrings by `make docs`. Edit those, and not this page. -->

Every name here is an attribute of `xqajit`, except `Launch`, `Model`, `Layer` and `Recurrence`, which calls \
return. In shapes, B counts sequences, T tokens and S the query tokens of one sequence. \
Hq and Hkv count query and KV heads, and D is the head size. \
Every op takes NumPy, PyTorch, CuPy or DLPack [arrays](runtime.md#arrays)."""
# These methods serve the package's other layers, and not its users.
_INTERNAL = {"chosen_fields", "differences", "for_each_cache", "tuned_by", "tuning", "tuning_key"}


def _section_of(value: Any) -> str:
    if not inspect.isclass(value):
        return "Ops" if "engine" in inspect.signature(value).parameters else "Other functions"
    if issubclass(value, Exception):
        return "Errors"
    return "Specs" if issubclass(value, xqajit.Spec) else "Classes"


def _signature(name: str, value: Any) -> str:
    """Spells a call without annotations, whose text differs between Python's releases."""
    parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return "```\n" + textwrap.fill(f"{name}{bare}", 100, subsequent_indent="    ") + "\n```"


def _paragraphs(value: Any) -> Iterator[str]:
    """Yields a docstring as Markdown, with its `Args:` as a table."""
    if not value.__doc__:
        raise ValueError(f"{value.__qualname__} is public and has no docstring")
    for paragraph in inspect.cleandoc(value.__doc__).split("\n\n"):
        title, _, entries = paragraph.partition("\n")
        if title != "Args:":
            yield " ".join(paragraph.split())
            continue
        rows = ["| Argument | Meaning |", "|---|---|"]
        for entry in re.split(r"\n(?=\S)", textwrap.dedent(entries)):
            names, _, meaning = " ".join(entry.split()).replace("|", r"\|").partition(": ")
            rows.append(f"| `{names.replace(', ', '`, `')}` | {meaning} |")
        yield "\n".join(rows)


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    is_error = _section_of(value) == "Errors"
    if not is_error and value not in (xqajit.Spec, xqajit.Kernel, Launch):  # no user calls their constructors
        yield _signature(name, value)
    yield from _paragraphs(value)
    if is_error:
        yield f"It derives from {' and '.join(f'`{base.__name__}`' for base in value.__bases__)}."
    elif inspect.isclass(value):
        for member_name, member in vars(value).items():
            is_public = not member_name.startswith("_") and member_name not in _INTERNAL
            if inspect.isfunction(member) and member.__doc__ and is_public:
                yield f"#### `{name}.{member_name}`"
                yield _signature(member_name, member)
                yield from _paragraphs(member)


def page() -> str:
    public = {name: getattr(xqajit, name) for name in vars(xqajit)["__all__"]}
    public = {name: value for name, value in public.items() if not inspect.ismodule(value)}
    public |= {"Launch": Launch, "Model": Model, "Layer": Layer, "Recurrence": Recurrence}
    parts = [_INTRODUCTION]
    for section in ("Ops", "Other functions", "Classes", "Specs", "Errors"):
        names = sorted(name for name, value in public.items() if _section_of(value) == section)
        parts += [f"## {section}", ", ".join(f"[`{name}`](#{name.lower()})" for name in names)]
        parts += [part for name in names for part in _entry(name, public[name])]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
