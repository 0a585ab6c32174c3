"""xqajit show"""

from typing import Any

import click

from xqajit.cli import options, output
from xqajit.cli.layers import print_model
from xqajit.emulator import Emulator
from xqajit.errors import SpecError
from xqajit.jit.batch import build
from xqajit.jit.op import op_of
from xqajit.jit.supply import Order, Supply


@click.command()
@options.selection
@options.cache_dir
@click.option("--layers", is_flag=True, help="Print a model's layers, and compile nothing.")
@click.option("--source", is_flag=True, help="Print one kernel's CUDA source, and nothing else.")
@click.option("--ptx", is_flag=True, help="Print one kernel's PTX, and nothing else.")
@options.as_json
def show(cache_dir: str | None, layers: bool, source: bool, ptx: bool, as_json: bool, **choices: Any) -> None:
    """Show how kernels are built and what they use.

    The selection is that of warm. A model's layers come first, as they were read.
    """
    if layers + source + ptx + as_json > 1:
        raise click.UsageError("give only one of --layers, --source, --ptx and --json")
    supply = Supply(cache_dir)
    request = options.request_of(choices)
    models = {} if source or ptx or as_json else request.models()
    if layers and not models:
        raise click.UsageError("--layers needs a MODEL")
    for name, model in models.items():
        print_model(name, model)
    if layers:
        return
    kernels = options.select(choices, Emulator().arch, companions=False, request=request)
    if source or ptx:
        if len(kernels) > 1:
            raise SpecError(f"--source and --ptx print one kernel, and the selection has {len(kernels)}")
        order = Order.of(*kernels[0])
        click.echo(order.source if source else supply.fetch(order)[0].binary.ptx)
        return
    plans = [op_of(spec).plan(spec, arch) for spec, arch in kernels]
    rows = []
    for (spec, arch), plan in zip(kernels, plans, strict=True):
        built = build(supply, spec, arch)
        chosen = {"template": plan.template, "entry": plan.entry, "threads": plan.threads, **plan.choices}
        rows.append(built.as_json() | {"plan": chosen})
        if not as_json:
            click.echo(f"{spec} for {arch}")
            _print_section("plan", chosen)
            names = ("registers", "stack_bytes", "shared_bytes", "compile_seconds", "origin", "key")
            _print_section("resources", {name: rows[-1][name] for name in names})
        if built.failure:
            output.print_failure(built, built.failure)
    if as_json:
        output.print_json(rows)
    click.get_current_context().exit(int(any(row["failure"] for row in rows)))


def _print_section(title: str, values: dict[str, Any]) -> None:
    click.echo(f"  {title}")
    for name, value in values.items():
        click.echo(f"    {name:<24}{'-' if value is None else value}")
