"""python -m benchmarks"""

import sys
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import torch
from tqdm import tqdm

import xqajit
from benchmarks import recorded, tables
from benchmarks import report as without_gpu
from benchmarks.cases import CASES
from benchmarks.machines import Emulated, Gpu
from benchmarks.measure import jobs_for, measure_all
from benchmarks.options import output_option
from benchmarks.prebuild import build_peers, builds
from benchmarks.results import save
from benchmarks.simulate import simulate
from benchmarks.tables import Row
from benchmarks.workloads.base import Workload
from xqajit.jit import nvrtc
from xqajit.runtime.devices import probe


@click.group(invoke_without_command=True)
@click.pass_context
def main(context: click.Context) -> None:
    """Without a command: `run` where there is a GPU, and else `report`."""
    if context.invoked_subcommand is None:
        context.invoke(run if probe().archs else report)


main.add_command(simulate)


def selection(default_output: str) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in (
            click.option(
                "--peer-timeout", default=1800.0, show_default=True, help="Seconds for a peer's case and build."
            ),
            output_option(default_output),
            click.option("--small", is_flag=True, help="Tiny inputs on the emulator, to test the harness."),
            click.argument("names", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]..."),
        ):
            command = option(command)
        return command

    return decorate


def _select(names: Iterable[str], small: bool) -> tuple[list[Workload], type[Gpu | Emulated]]:
    if not small and not probe().archs:
        raise click.UsageError(f"{probe().problem}. Use --small, or the command `report`.")
    if not small and not torch.backends.cuda.is_built():
        raise click.UsageError(f"torch {torch.__version__} has no CUDA; install a build that has.")
    workloads = [CASES[name] for name in dict.fromkeys(names or CASES)]
    return ([workload.small() for workload in workloads], Emulated) if small else (workloads, Gpu)


def _collect(rows: Iterable[Row], total: int, output: Path) -> list[Row]:
    done: list[Row] = []
    for row in tqdm(rows, total=total, disable=None):
        done.append(row)
        save(output, nvrtc=nvrtc.version(), torch=torch.__version__, rows=tables.with_ratios(done))
    return tables.with_ratios(done)


def _finish(rows: list[Row], table: str) -> None:
    print(f"On {_machine_name(rows)}:\n\n{table}")
    sys.exit(any(row["status"] != "ok" for row in rows if row["role"] != "peer"))


def _machine_name(rows: list[Row]) -> str:
    return next((row["on"] for row in rows if "on" in row), "a machine where nothing ran")


@main.command()
@selection("results/bench.json")
@click.option("--timeout", default=300.0, show_default=True, help="Seconds for xqajit or the copy on one case.")
@click.option("--peers-last", is_flag=True, help="So that their compiles cost none of our results under a time limit.")
def run(
    names: tuple[str, ...], small: bool, output: Path, timeout: float, peer_timeout: float, peers_last: bool
) -> None:
    """Checks and times xqajit, its peers and a device copy. The plot goes beside the JSON file."""
    workloads, machine = _select(names, small)
    jobs = [job for workload in workloads for job in jobs_for(workload, machine)]
    jobs.sort(key=lambda job: peers_last and job.role == "peer")
    measured = measure_all(jobs, timeout, peer_timeout)
    rows = _collect(measured if small else map(recorded.beside_measured, measured), len(jobs), output)
    if find_spec("matplotlib"):
        tables.plot(rows, _machine_name(rows), output.with_suffix(".png"))
    else:
        click.echo("No plot: matplotlib is not installed.", err=True)
    _finish(rows, tables.results_table(rows))


@main.command()
@selection("results/peers.json")
def peers(names: tuple[str, ...], small: bool, output: Path, peer_timeout: float) -> None:
    """Lets the peers build their kernels, side by side and on tiny inputs, so that `run` finds them built."""
    workloads, machine = _select(names, small)
    jobs = [job for workload in workloads for job in jobs_for(workload.small(), machine) if builds(job)]
    rows = _collect(build_peers(jobs, peer_timeout), len(jobs), output)
    print(tables.markdown(["Case", "Peer", "Status", "Note"], map(tables.status_cells, rows)))


@main.command()
@click.option(
    "--baseline",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CUDA file to compile beside our kernel, with the same options.",
)
@click.option("-D", "--define", "defines", multiple=True, metavar="NAME=VALUE", help="A macro for the baseline.")
@click.option("--repeats", type=click.IntRange(1), default=7, show_default=True, help="Of each timing.")
@output_option("results/report.json")
def report(baseline: Path | None, defines: tuple[str, ...], repeats: int, output: Path) -> None:
    """Prints what can be timed and counted without a GPU, as Markdown."""
    if defines and not baseline:
        raise click.UsageError("--define has no meaning without --baseline.")
    try:
        figures = without_gpu.gather(baseline, defines, repeats)
    except xqajit.CompileError as error:
        raise click.ClickException(str(error)) from error
    save(output, **figures)
    print(without_gpu.as_markdown(figures))
