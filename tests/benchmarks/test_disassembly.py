"""The comparison of machine code proves nothing about a template that it never renders."""

import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from benchmarks import disassembly
from benchmarks.disassembly import Code, is_acceptable
from benchmarks.every_template import KERNELS
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of, spec_types
from xqajit.jit.render import environment, render


def test_the_comparison_renders_every_template(monkeypatch):
    jinja, rendered = environment(), set()
    load = jinja.get_template
    monkeypatch.setattr(jinja, "get_template", lambda name, *rest: rendered.add(name) or load(name, *rest))
    for spec, name in KERNELS:
        arch = Arch.parse(name)
        render(op_of(spec).plan(spec, arch), arch)
    assert not set(jinja.list_templates()) - rendered, "add a kernel to benchmarks/every_template.py"


def test_every_kernel_survives_the_trip_to_the_other_commit():
    for spec, _ in KERNELS:
        assert spec_types()[spec.op](**json.loads(json.dumps(spec.chosen_fields(), default=str))) == spec


@pytest.mark.parametrize(
    ("new", "growth", "accepted"),
    [
        (Code(32, 0, ["NOP"] * 200), None, True),
        (Code(32, 0, ["EXIT"] * 200), None, False),
        (Code(40, 0, ["EXIT"] * 202), 1, True),
        (Code(32, 0, ["NOP"] * 203), 1, False),
        (Code(32, 8, ["NOP"] * 200), 1, False),
        (None, 1, False),
    ],
)
def test_a_kernel_may_grow_only_as_far_as_was_allowed(new, growth, accepted):
    assert is_acceptable(Code(32, 0, ["NOP"] * 200), new, growth) == accepted


def compare(monkeypatch, old, new):
    """Runs the command on two kernels, whose code before and after is given."""
    monkeypatch.setattr(disassembly.every_template, "KERNELS", KERNELS[:2])
    monkeypatch.setattr(disassembly, "compile_at", lambda commit, _: old if commit else new)
    monkeypatch.setattr(disassembly.subprocess, "run", lambda *_, **__: SimpleNamespace(returncode=0))
    return CliRunner().invoke(disassembly.main, ["main", "--quick", "--growth", "1"])


def test_the_table_says_which_kernel_grew_too_much(monkeypatch):
    before, within, beyond = (Code(32, 0, ["NOP"] * count) for count in (200, 202, 203))
    result = compare(monkeypatch, [before, before], [within, beyond])
    assert result.exit_code == 1 and "/ 202 | ok |" in result.stdout and "/ 203 | FAILED |" in result.stdout
    assert compare(monkeypatch, [before, before], [within, before]).exit_code == 0


def test_comparing_nothing_proves_nothing(monkeypatch):
    result = compare(monkeypatch, [None, None], [None, None])
    assert result.exit_code == 1 and "Of 0 kernels" in result.stdout
