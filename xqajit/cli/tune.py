"""xqajit tune"""

import sys
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import click

from xqajit.cli import options, output
from xqajit.errors import DeviceError, SpecError
from xqajit.jit.arch import Arch
from xqajit.jit.op import kernels_of
from xqajit.jit.spec import Spec
from xqajit.runtime import devices
from xqajit.runtime.cupy_import import import_cupy
from xqajit.tuning.candidates import Tunable, plan_of
from xqajit.tuning.contest import Contest, Outcome, winner
from xqajit.tuning.tuned_file import TunedFile


@click.command()
@options.selection
@click.option(
    "--output",
    "path",
    required=True,
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=options.output_file,
    metavar="FILE.toml",
    help="The manifest to write, for Engine(tuned=) or XQAJIT_TUNED.",
)
@click.option("--plans", type=click.IntRange(2), default=32, show_default=True, help="The most to try for a kernel.")
@click.option("--timeout", type=click.IntRange(1, 86400), default=180, show_default=True, help="Seconds for one plan.")
@options.jobs
@options.cache_dir
@options.as_json
def tune(path: Path, plans: int, timeout: int, jobs: int, cache_dir: str | None, as_json: bool, **choices: Any) -> None:
    """Time the plans of each attention kernel and recurrence on this GPU, and keep the fastest.

    The selection is that of warm. The file is written after each kernel, so a run that is stopped keeps what it has.
    """
    if path.suffix.lower() != ".toml":
        raise click.BadParameter(f"{path} must end in .toml, by which commands know a manifest", param_hint="--output")
    if not devices.probe().archs:
        raise DeviceError(f"tuning measures on a GPU, and this machine has none ({devices.probe().problem})")
    import_cupy()
    kernels = options.as_given(choices, arch_without_gpu=None)
    arch, device = _gpu({arch for _, arch in kernels})
    specs = _one_for_each_kernel([spec for spec, _ in kernels], arch)
    tunable = [spec for spec in specs if isinstance(spec, Tunable) and plan_of(spec, arch)]
    if not tunable:
        raise SpecError(
            "the selection has no attention kernel or recurrence on tensor cores, and only those have plans to choose"
        )
    contest, file, rows = Contest(arch, device, cache_dir, jobs, timeout), TunedFile(path, arch), []
    file.include(specs)
    for number, spec in enumerate(tunable, 1):
        click.echo(f"[{number}/{len(tunable)}] {spec}", err=True)
        entrants, failed = contest.entrants(spec, plans)
        outcomes = output.with_progress(contest.run(entrants), len(entrants), "timing", "plan") + failed
        if not (best := winner(outcomes)).failure:
            file.replace(best.spec)
        rows.append(_row(spec, arch, best, outcomes))
        _tell(rows[-1])
    if as_json:
        output.print_json(rows)
    else:
        cells = ([_gain(row), row["tried"], len(row["rejected"]), row["kernel"]] for row in rows)
        output.print_table(["gain", "plans", "rejected", "kernel"], cells)
        click.echo(f"{output.count(len(rows))} for {arch} in {path}")
    sys.exit(int(any(row["failure"] for row in rows)))


def _gpu(archs: set[Arch]) -> tuple[Arch, int]:
    present = devices.probe().archs
    if len(archs) > 1:
        raise SpecError(f"a file holds the plans of one architecture; choose one with --arch ({', '.join(present)})")
    (arch,) = archs
    if (device := devices.ordinal_of(arch.number)) is None:
        raise SpecError(f"--arch {arch} cannot be measured here, where the GPUs are {', '.join(present)}")
    return arch, device


def _one_for_each_kernel(specs: list[Spec], arch: Arch) -> list[Spec]:
    """Returns one spec for each kernel to tune, including the narrower row tiles that ragged calls launch."""
    kernels: dict[Hashable, Spec] = {}
    for spec in (*specs, *(each for given in specs for each in kernels_of(given, arch))):
        if fixed := spec.tuning().keys() - {"family"}:
            raise SpecError(f"{spec} sets {', '.join(sorted(fixed))}, which tuning chooses; leave that out")
        if (first := kernels.setdefault(spec.tuning_key(), spec)).tuning() != spec.tuning():
            raise SpecError(f"{first} and {spec} would share one entry; leave family out, and all are tried")
    return list(kernels.values())


def _row(spec: Spec, arch: Arch, best: Outcome, outcomes: list[Outcome]) -> dict[str, Any]:
    gains = dict.fromkeys(best.seconds, 1.0) if best.spec == spec else best.gains
    return {
        "kernel": str(best.spec),
        "arch": str(arch),
        "plan": plan_of(best.spec, arch),
        "gain": None if best.failure else 1.0 if best.spec == spec else best.gain,
        "batches": {name: {"microseconds": 1e6 * own, "gain": gains[name]} for name, (_, own) in best.seconds.items()},
        "tried": len(outcomes),
        "rejected": [
            {"plan": other.spec.tuning(), "failure": other.failure} for other in outcomes[1:] if other.failure
        ],
        "failure": best.failure,
    }


def _gain(row: dict[str, Any]) -> str:
    return "FAILED" if row["failure"] else f"{row['gain']:.2f}×"


def _tell(row: dict[str, Any]) -> None:
    def words(plan: dict[str, Any]) -> str:
        return " ".join(f"{name}={value}" for name, value in plan.items())

    lines = [f"rejected {words(other['plan'])}: {other['failure'].splitlines()[0]}" for other in row["rejected"]]
    batches = [f"{name} {batch['microseconds']:.1f} µs, {batch['gain']:.2f}×" for name, batch in row["batches"].items()]
    lines.append(f"{_gain(row)} with {words(row['plan'])}: {row['failure'] or '; '.join(batches)}")
    click.echo("\n".join(f"  {line}" for line in lines), err=True)
