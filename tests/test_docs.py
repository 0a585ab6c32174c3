"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import jinja2
import pytest

import xqajit
from docs import make_api
from xqajit.jit.op import OPS
from xqajit.jit.render import environment

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(page):
    namespace = {"__name__": __name__}
    assert blocks(page, "python")
    for block in blocks(page, "python"):
        exec(block, namespace)
    return namespace


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/mla.md",
        "docs/sparse.md",
        "docs/sdpa.md",
        pytest.param("docs/prefixes.md", marks=pytest.mark.slow),
        "docs/indexer.md",
        "docs/recurrent.md",
        "docs/rope.md",
        "docs/onnx.md",
        "docs/switching.md",
        pytest.param("docs/attention.md", marks=pytest.mark.slow),
    ],
)
def test_examples_run(page):
    run(page)


def test_the_page_on_adding_an_op_adds_one(monkeypatch, emulated):
    template = jinja2.DictLoader({"double/kernel.cu": blocks("docs/architecture.md", "cuda")[0]})
    monkeypatch.setattr(environment(), "loader", jinja2.ChoiceLoader([template, environment().loader]))
    monkeypatch.setitem(OPS, "double", None)
    spec = run("docs/architecture.md")["DoubleSpec"]("bf16")
    (case,) = OPS["double"].cases(spec)
    assert isinstance(spec, xqajit.Spec)
    assert case.error(emulated().kernel(spec)(**case.arguments), case.arguments) == 0


def feature_edits():
    """Each edit is a file, the lines to find in it, and the lines to add after them."""
    diff = "".join(blocks("docs/architecture.md", "diff"))
    hunks = re.findall(r"^--- (.*)\n((?: .*\n)+)((?:\+.*\n)+)", diff, re.MULTILINE)
    assert len(hunks) == diff.count("--- ") > 0
    return [(path, *(re.sub("(?m)^.", "", lines) for lines in texts)) for path, *texts in hunks]


def test_the_page_on_adding_a_feature_quotes_lines_that_exist():
    for path, quoted, _ in feature_edits():
        assert (ROOT / path).read_text().count(quoted) == 1, (path, quoted)


@pytest.mark.slow
def test_the_page_on_adding_a_feature_adds_one(tmp_path):
    for folder in ("xqajit", "templates", "tests/attention"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for path, quoted, added in feature_edits():
        (tmp_path / path).write_text((tmp_path / path).read_text().replace(quoted, quoted + added))
    (command,) = re.findall(r"bin/(xqajit sweep .*)", "".join(blocks("docs/architecture.md", "sh")))
    done = subprocess.run([sys.executable, "-m", *command.split()], cwd=tmp_path, capture_output=True, text=True)
    assert "head_factors=True" in done.stdout and "1 passed, 0 failed" in done.stdout, done.stderr


def test_the_api_page_says_what_the_docstrings_say():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.page(), "docs/api.md is stale; run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
