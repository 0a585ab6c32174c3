"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import click


def output_option(default: str) -> Callable[[Any], Any]:
    return click.option("--output", type=click.Path(path_type=Path), default=default, callback=_checked_output)


def _checked_output(_context: click.Context, _parameter: click.Parameter, path: Path) -> Path:
    """The results take minutes, so a place that would lose them is refused first."""
    if path.suffix.lower() == ".png":
        raise click.BadParameter(f"{path} must be the JSON file. A plot gets the same name, with .png.")
    try:
        if path.exists() and not path.is_file():
            raise click.BadParameter(f"{path} is not a regular file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise click.BadParameter(f"{path} cannot be written: {error}") from error
    return path
