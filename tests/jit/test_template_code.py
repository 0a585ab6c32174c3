"""Jinja's code for the templates outlives a process, in a folder of the user's own."""

import subprocess
import sys

import jinja2
import pytest

import xqajit
from tests.jit.toy import TEMPLATE, ToySpec
from xqajit.jit.template_code import TemplateCode


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    return tmp_path / "user" / "xqajit-templates"


def is_compiled(source="{{ 6 * 7 }}", want="42", options="these"):
    jinja = jinja2.Environment(loader=jinja2.DictLoader({"a.cu": source}), bytecode_cache=TemplateCode(options))
    compiled, compile_source = [], jinja.compile
    jinja.compile = lambda *given: compiled.append(given) or compile_source(*given)
    assert jinja.get_template("a.cu").render() == want
    return bool(compiled)


def test_a_new_process_compiles_no_template_for_a_hit():
    program = """
import jinja2, xqajit
names, compile = [], jinja2.Environment.compile
jinja2.Environment.compile = lambda *given: names.append(given[2]) or compile(*given)
print(xqajit.Engine().compile(xqajit.ConcatMlaSpec(), "sm_80").origin, bool(names))
"""
    said = [subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2)]
    assert said == ["compiled True\n", "disk False\n"]


def test_the_kernels_folder_holds_no_python(cache_dir, folder, templates):
    templates["toy.cu"] = TEMPLATE.replace(".0f", ".25f")
    xqajit.Engine().compile(ToySpec(), "sm_80")
    assert {path.suffix for path in cache_dir.glob("*/*") if path.is_file()} == {".xqk", ".db"}
    assert any(folder.iterdir()) and folder.stat().st_mode & 0o777 == 0o700


def test_an_edited_template_replaces_its_file(folder):
    assert [is_compiled(), is_compiled(), is_compiled("{{ 7 }}", "7"), is_compiled("{{ 7 }}", "7")] == [True, False] * 2
    assert len(list(folder.iterdir())) == 1


def test_other_options_take_other_code():
    assert is_compiled() and is_compiled(options="those")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:50], lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:]]
)
def test_a_damaged_file_is_made_anew(folder, damage):
    is_compiled()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert is_compiled() and not is_compiled()


def test_a_folder_that_others_can_write_to_is_not_read(folder):
    is_compiled()
    folder.chmod(0o777)
    assert is_compiled()


def test_a_folder_that_cannot_be_made_only_costs_time(folder, warned):
    folder.parent.write_text("a file")
    assert is_compiled() and is_compiled() and not warned()
