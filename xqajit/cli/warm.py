"""xqajit warm"""

import sys
from collections import Counter
from typing import Any, NoReturn

import click

from xqajit.cli import options, output
from xqajit.emulator import Emulator
from xqajit.errors import InputError
from xqajit.jit.batch import Built, build_all, foresee
from xqajit.jit.bundle import Bundle, describe
from xqajit.jit.store import Store
from xqajit.jit.supply import Supply


@click.command()
@options.selection
@options.jobs
@options.cache_dir
@click.option("--export", metavar="URL", help="Also write the kernels to this bundle: a folder, or s3://bucket/prefix.")
@click.option("--dry-run", is_flag=True, help="List what would be built, and compile and write nothing.")
@options.as_json
def warm(jobs: int, cache_dir: str | None, export: str | None, dry_run: bool, as_json: bool, **choices: Any) -> None:
    """Compile kernels ahead of time.

    Lists are separated by commas, and multiply. Flags alone give one decode kernel for each combination.
    A model (a config.json, its folder or a hub name) gives all that serving it needs.
    """
    supply = Supply(cache_dir)
    kernels = options.select(choices, arch_without_gpu=Emulator().arch if dry_run else None)
    if dry_run:
        _finish(
            [foresee(supply, *kernel) for kernel in kernels],
            as_json,
            f"{export or supply.store.root}; nothing was built",
        )
    bundle = None if export is None else _start_export(export)
    results = output.with_progress(build_all(supply, kernels, jobs, bundle), len(kernels), "compiling")
    if not bundle and supply.allow_compile:
        _fail_those_not_kept(results, supply.store)
    _finish(results, as_json, str(bundle or supply.store.root))


def _finish(results: list[Built], as_json: bool, target: str) -> NoReturn:
    if as_json:
        output.print_json([built.as_json() for built in results])
    else:
        rows = ([_outcome(built), f"{built.seconds:.2f}", built.arch, built.spec] for built in results)
        output.print_table(["origin", "seconds", "arch", "kernel"], rows)
        outcomes = ", ".join(f"{number} {name}" for name, number in Counter(map(_outcome, results)).items())
        click.echo(f"{output.count(len(results))} ({outcomes}) for {target}")
    for built in results:
        if built.failure:
            output.print_failure(built, built.failure)
    sys.exit(int(any(built.failure for built in results)))


def _outcome(built: Built) -> str | None:
    return "FAILED" if built.failure else built.origin or "to compile"


def _start_export(location: str) -> Bundle:
    bundle = Bundle(location)
    try:
        bundle.start_export()
    except InputError:
        raise
    except Exception as error:
        raise click.ClickException(f"cannot export to {bundle}: {describe(error)}") from error
    return bundle


def _fail_those_not_kept(results: list[Built], store: Store) -> None:
    """Marks the kernels that the cache could not keep as failed.

    An engine does without its cache, but a warm-up that keeps nothing has failed.
    """
    for built in results:
        if built.key and not built.failure and not all(map(store.get, (built.key, *built.companion_keys))):
            reason = store.fault or "the cache is too small for this selection; raise XQAJIT_CACHE_MIB"
            built.failure = f"it was built but not kept: {reason}"
