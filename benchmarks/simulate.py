"""python -m benchmarks simulate"""

import sys
from dataclasses import asdict
from pathlib import Path

import click
from tqdm import tqdm

import xqajit
from benchmarks import recorded
from benchmarks.cases import CASES, GROUPS
from benchmarks.options import output_option
from benchmarks.results import save
from benchmarks.tables import Row
from benchmarks.workloads.base import Workload
from xqajit.jit import nvrtc

_CHOICES = {name: [work] for name, work in CASES.items()} | GROUPS
_CHOICES |= {work.name: [work] for group in GROUPS.values() for work in group}


def _cases(_context: click.Context, _parameter: click.Parameter, names: tuple[str, ...]) -> list[Workload]:
    if unknown := [name for name in names if name not in _CHOICES]:
        groups, cases = ", ".join(GROUPS), ", ".join(CASES)
        raise click.BadParameter(
            f"{unknown[0]!r} is not one of the groups {groups}, a case of theirs, or one of {cases}"
        )
    return list(dict.fromkeys(work for name in names or CASES for work in _CHOICES[name]))


@click.command()
@click.argument("cases", nargs=-1, callback=_cases, metavar="[CASE]...")
@click.option("--peers/--no-peers", default=True, help="XQA's kernels, which pip fetches the first time.")
@click.option("--profile", is_flag=True, help="Print our cycles by template line instead.")
@click.option("--warp", type=click.IntRange(0), default=0, show_default=True, help="The one to profile.")
@click.option("--record", is_flag=True, help="Also write the times to benchmarks/recorded.json.")
@output_option("results/simulated.json")
def simulate(cases: list[Workload], peers: bool, profile: bool, warp: int, record: bool, output: Path) -> None:
    """Checks and times xqajit and XQA on the simulated H100. The plot goes beside the JSON file.

    A CASE may also be one of the groups steps, corners and drafts.
    """
    from benchmarks.simulator import H100, contest, summary  # whose libraries an offline GPU machine lacks

    if profile and record:
        raise click.UsageError("--profile takes no times to --record.")
    if warp and not profile:
        raise click.UsageError("--warp has no meaning without --profile.")
    print(summary.CAVEAT, end="\n\n")
    try:
        if profile:
            for case in cases:
                _print_profile(case, warp)
            return
        rows: list[Row] = []
        for case in tqdm(cases, disable=None):
            rows += contest.contest(case, peers)
            save(output, simulated=asdict(H100), nvrtc=nvrtc.version(), rows=rows)
    except xqajit.Error as error:
        raise click.ClickException(str(error)) from error
    if record:
        recorded.record(rows, nvrtc.version())
    print(summary.times_table(rows))
    summary.plot(rows, output.with_suffix(".png"))
    sys.exit(any(row["status"] in ("wrong", "failed") for row in rows))


def _print_profile(case: Workload, warp: int) -> None:
    from benchmarks.simulator import contest, summary
    from benchmarks.simulator.profile import by_template_line

    work = contest.within_reach(case)
    _, gpu = contest.run_ours(work, contest.make_inputs(work), profiles=True)
    for launched in gpu.launches:
        lines = by_template_line(launched, contest.engine().spec_of(launched.cubin), warp)
        print(f"{case.name}, {work.size}: {launched.cubin.name} takes {launched.cycles:,} cycles.")
        print(f"Warp {warp} of the block that ended last spent them here:\n")
        print(summary.profile_table(lines), end="\n\n")
