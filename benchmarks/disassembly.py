"""Compares the machine code of two commits, to show that a refactoring changed none.

Both compile the kernels of the manifests in cache/ and of the tests' seeded draws, as the working tree lists them.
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
from benchmarks import nvdisasm
from benchmarks.tables import markdown

ROOT = Path(__file__).resolve().parent.parent
# It runs on either commit, so it keeps to released names.
_COMPILE = """
import json, pathlib, sys, xqajit
engine = xqajit.Engine()
for number, (kind, fields, arch) in enumerate(json.load(sys.stdin)):
    try:
        built = engine.compile(getattr(xqajit, kind)(**fields), arch)
    except (AttributeError, TypeError, xqajit.SpecError):
        continue
    pathlib.Path(sys.argv[1], f"{number}.cubin").write_bytes(built.cubin)
    pathlib.Path(sys.argv[1], f"{number}.registers").write_text(str(built.registers))
"""


class Code(NamedTuple):
    registers: int
    instructions: list[str]

    def __str__(self) -> str:
        return f"{self.registers} / {len(self.instructions)}"


def instructions(cubin: Path) -> list[str]:
    """A cubin's own bytes also hold line numbers."""
    if (listing := nvdisasm.disassemble(cubin.read_bytes())) is None:
        raise click.ClickException(nvdisasm.MISSING)
    return re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", listing)


def compile_at(commit: str | None, kernels: list[tuple[xqajit.Spec, str]]) -> list[Code | None]:
    """None for the working tree, and for a kernel that the commit does not know."""
    orders = json.dumps([(type(spec).__name__, spec.chosen_fields(), arch) for spec, arch in kernels])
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
        return [
            Code(int(cubin.with_suffix(".registers").read_text()), instructions(cubin)) if cubin.exists() else None
            for cubin in cubins
        ]


def selection(archs: tuple[str, ...], draws: int) -> list[tuple[xqajit.Spec, str]]:
    from tests.attention.draws import drawn

    listed = [spec for path in sorted(ROOT.glob("cache/*.toml")) for spec in xqajit.read_manifest(path)]
    return [*dict.fromkeys([*((spec, a) for a in archs for spec in listed), *(drawn(s)[:2] for s in range(draws))])]


@click.command(help=__doc__)
@click.argument("before")
@click.argument("after", required=False)
@click.option("--arch", "archs", multiple=True, help="For the manifests; may be repeated.  [default: sm_90a]")
@click.option("--draws", type=click.IntRange(0), default=120, show_default=True)
def main(before: str, after: str | None, archs: tuple[str, ...], draws: int) -> None:
    for commit in filter(None, (before, after)):
        if subprocess.run(["git", "cat-file", "-e", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True).returncode:
            raise click.UsageError(f"{commit!r} is not a commit")
    kernels = selection(archs or ("sm_90a",), draws)
    with ThreadPoolExecutor() as pool:
        compared = zip(kernels, *pool.map(compile_at, (before, after), repeat(kernels)), strict=True)
    changed = [(spec, arch, old or "none", new or "none") for (spec, arch), old, new in compared if old != new]
    if changed:
        print(markdown(["Kernel", "Arch", "Registers / instructions before", "After"], changed))
    print(f"{len(kernels) - len(changed)} of {len(kernels)} kernels have the same machine code.")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
