"""Compares the machine code of two commits, to show what a refactoring changed.

Both compile a list of kernels that renders every template, the manifests in cache/ and the tests' seeded draws, as the
working tree lists them.
"""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click

import xqajit
from benchmarks import every_template, nvdisasm
from benchmarks.tables import markdown

ROOT = Path(__file__).resolve().parent.parent
# It runs on either commit, so it finds a spec's class by the op's name, which manifests store.
_COMPILE = """
import json, pathlib, sys, xqajit
from xqajit.jit.op import spec_types
engine = xqajit.Engine()
for number, (kind, fields, arch) in enumerate(json.load(sys.stdin)):
    try:
        built = engine.compile(spec_types()[kind](**fields), arch)
    except (KeyError, TypeError, xqajit.SpecError):
        continue
    pathlib.Path(sys.argv[1], f"{number}.cubin").write_bytes(built.cubin)
    pathlib.Path(sys.argv[1], f"{number}.json").write_text(json.dumps([built.registers, built.stack_bytes]))
"""


class Code(NamedTuple):
    registers: int
    stack_bytes: int
    instructions: list[str]

    def __str__(self) -> str:
        return f"{self.registers} / {self.stack_bytes} / {len(self.instructions)}"


def is_acceptable(old: Code | None, new: Code | None, growth: float | None) -> bool:
    """Without `growth`, which is a percentage of the instructions, the code must be the same."""
    if growth is None or old is None or new is None:
        return old == new
    return new.stack_bytes <= old.stack_bytes and len(new.instructions) <= len(old.instructions) * (1 + growth / 100)


def instructions(cubin: Path) -> list[str]:
    """A cubin's own bytes also hold line numbers."""
    if (listing := nvdisasm.disassemble(cubin.read_bytes())) is None:
        raise click.ClickException(nvdisasm.MISSING)
    return re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", listing)


def read_code(cubin: Path) -> Code:
    registers, stack_bytes = json.loads(cubin.with_suffix(".json").read_text())
    return Code(registers, stack_bytes, instructions(cubin))


def compile_at(commit: str | None, kernels: list[tuple[xqajit.Spec, str]]) -> list[Code | None]:
    """A commit of None is the working tree. A kernel that the commit does not know gives None."""
    orders = json.dumps([(spec.op, spec.chosen_fields(), arch) for spec, arch in kernels], default=str)
    with TemporaryDirectory() as name:
        folder = Path(name)
        if commit:
            archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(folder, filter="data")
        variables: dict[str, Any] = {"XQAJIT_CACHE_DIR": ROOT / "cache" / "kernels", **os.environ}
        command = [sys.executable, "-c", _COMPILE, name]
        subprocess.run(command, input=orders, text=True, cwd=folder if commit else ROOT, env=variables, check=True)
        cubins = [folder / f"{number}.cubin" for number in range(len(kernels))]
        return [read_code(cubin) if cubin.exists() else None for cubin in cubins]


def selection(archs: tuple[str, ...], draws: int) -> list[tuple[xqajit.Spec, str]]:
    from tests.attention.draws import draw_decode, drawn, drawn_narrow_or_sparse

    listed = [spec for path in sorted(ROOT.glob("cache/*.toml")) for spec in xqajit.read_manifest(path)]
    samples = [drawn(seed) for seed in range(draws)]
    samples += [
        sample for seed in range(draws // 6) for sample in (drawn_narrow_or_sparse(seed), draw_decode(seed, "tcgen05"))
    ]
    kernels = [*every_template.KERNELS, *((spec, arch) for arch in archs for spec in listed)]
    return [*dict.fromkeys([*kernels, *(sample[:2] for sample in samples)])]


@click.command(help=__doc__)
@click.argument("before")
@click.argument("after", required=False)
@click.option("--arch", "archs", multiple=True, help="For the manifests; may be repeated.  [default: sm_90a]")
@click.option("--draws", type=click.IntRange(0), default=120, show_default=True)
@click.option("--quick", is_flag=True, help="Only the kernels that render every template.")
@click.option(
    "--growth", type=click.FloatRange(0), help="Accept other code, with up to this percentage more instructions."
)
def main(before: str, after: str | None, archs: tuple[str, ...], draws: int, quick: bool, growth: float | None) -> None:
    for commit in filter(None, (before, after)):
        if subprocess.run(["git", "cat-file", "-e", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True).returncode:
            raise click.UsageError(f"{commit!r} is not a commit")
    kernels = every_template.KERNELS if quick else selection(archs or ("sm_90a",), draws)
    with ThreadPoolExecutor() as pool:
        compared = [*zip(kernels, *pool.map(compile_at, (before, after), repeat(kernels)), strict=True)]
    if unbuilt := [f"{spec} for {arch}" for (spec, arch), old, new in compared if not old and not new]:
        print("Neither commit builds:", *unbuilt, sep="\n  ")
    changed = [
        (spec, arch, old or "none", new or "none", "ok" if is_acceptable(old, new, growth) else "FAILED")
        for (spec, arch), old, new in compared
        if old != new
    ]
    if changed:
        print(markdown(["Kernel", "Arch", "Registers / stack bytes / instructions before", "After", "Result"], changed))
    built, failed = len(kernels) - len(unbuilt), sum(row[-1] != "ok" for row in changed)
    print(f"Of {built} kernels, {built - len(changed)} have the same machine code, and {failed} failed.")
    sys.exit(failed > 0 or built == 0)


if __name__ == "__main__":
    main()
