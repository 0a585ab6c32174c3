"""Results go to standard output; progress and failures to standard error."""

import json
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import click

from xqajit.jit.batch import Built

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], total: int, doing: str, unit: str = "kernel") -> list[Item]:
    """Wraps the items in a progress bar, which shows only on a terminal."""
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # no thread of its own, since the sweep forks
    return list(tqdm(items, doing, total, leave=False, unit=unit, disable=None))


def print_json(rows: list[dict[str, Any]]) -> None:
    click.echo(json.dumps(rows, indent=1, allow_nan=False, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    cells = [list(header), *(["-" if value is None else str(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def print_failure(built: Built, *lines: str) -> None:
    details = textwrap.indent("\n".join(lines), "  ")
    click.echo(f"FAILED {built.spec} for {built.arch}\n{details}", err=True)


def count(number: int, noun: str = "kernel") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
