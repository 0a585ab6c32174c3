"""xqajit cache"""

import sys
import time
from typing import Any

import click

from xqajit.cli import options, output
from xqajit.jit import nvrtc
from xqajit.jit.entry import DamagedEntry
from xqajit.jit.settings import MIB
from xqajit.jit.store import Store

_DAY = 86400

Row = dict[str, Any]


@click.command()
@click.argument("action", type=click.Choice(["list", "verify", "prune", "clear"]), default="list")
@options.cache_dir
@click.option("--older-than", type=click.FloatRange(min=0), metavar="DAYS", help="With prune: also the old kernels.")
@options.as_json
def cache(action: str, cache_dir: str | None, older_than: float | None, as_json: bool) -> None:
    """Look after the disk cache.

    \b
    list    every kernel
    verify  those whose checksum is wrong; the exit status is 1 if there are any
    prune   removes those, the kernels of another NVRTC, and the oldest beyond the size limit
    clear   removes every kernel

    A file that xqajit did not write is never removed.
    """
    if older_than is not None and action != "prune":
        raise click.UsageError(f"--older-than has no effect on {action}; it belongs to prune")
    store = Store(cache_dir)
    try:
        rows = [row for key in store.keys() if (row := _inspect(store, key))]  # noqa: SIM118 (no mapping)
    except OSError as error:
        raise click.ClickException(f"the cache folder {store.folder} cannot be used: {error}") from error
    if action == "list":
        shown, summary = rows, f"{_amount(rows)} in {store.root}, of {store.limit // MIB:,} MiB at most"
    elif action == "verify":
        shown = [row for row in rows if row["damage"]]
        advice = "; `xqajit cache prune` removes them" if shown else ""
        summary = f"{output.count(len(rows))} checked in {store.root}, {len(shown)} damaged{advice}"
    else:
        store.remove(row["key"] for row in rows if action == "clear" or _is_stale(row, older_than))
        kept = set(store.keys())
        shown = [row for row in rows if row["key"] not in kept]
        summary = f"removed {_amount(shown)} from {store.root}"
    if as_json:
        output.print_json(shown)
    else:
        if shown and action != "clear":
            output.print_table(["key", "stored", "KiB", "arch", "NVRTC", "kernel"], map(_cells, shown))
        click.echo(summary)
    sys.exit(int(action == "verify" and bool(shown)))


def _inspect(store: Store, key: str) -> Row | None:
    row: Row = {"key": key, "kernel": None, "arch": None, "compiler": None, "damage": None}
    try:
        status = store.path(key).stat()
        row |= {"bytes": status.st_size, "stored": status.st_mtime}
        entry = store.read(key)
    except FileNotFoundError:  # evicted meanwhile
        return None
    except DamagedEntry as error:
        return row | {"damage": str(error)}
    return row | {"kernel": entry.kernel, "arch": entry.arch, "compiler": entry.compiler}


def _is_stale(row: Row, days: float | None) -> bool:
    is_old = days is not None and row["stored"] < time.time() - days * _DAY
    return is_old or bool(row["damage"]) or row["compiler"] != nvrtc.version()


def _cells(row: Row) -> list[Any]:
    stored = time.strftime("%Y-%m-%d %H:%M", time.localtime(row["stored"]))
    kernel = row["kernel"] or f"DAMAGED: {row['damage']}"
    return [row["key"][:12], stored, row["bytes"] // 1024, row["arch"], row["compiler"], kernel]


def _amount(rows: list[Row]) -> str:
    return f"{output.count(len(rows))} ({sum(row['bytes'] for row in rows) / MIB:,.1f} MiB)"
