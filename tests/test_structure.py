"""The rules of docs/architecture.md that a test can hold."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import xqajit
from xqajit.jit.op import OPS

ROOT = Path(__file__).parent.parent
LAYERS = [
    *("errors", "dtypes", "limits", "files", "memory", "emulator", "runtime", "jit", "ops", "models"),
    *("integrations", "selection", "sweep", "tuning", "cli", "__main__"),
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        for package, layer, *_ in (f"{name}.".split(".") for name in names):
            if package == "xqajit" and layer != "__version__":
                yield layer if layer in LAYERS else "integrations"  # the public names, which adapters use


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    paths = [*ROOT.glob(f"xqajit/{layer}.py"), *ROOT.glob(f"xqajit/{layer}/**/*.py")]
    upward = {
        (path.name, other)
        for path in paths
        for other in imported_layers(path)
        if other not in LAYERS[: LAYERS.index(layer) + 1]
    }
    assert paths and not upward


def test_every_module_has_a_layer():
    assert {path.relative_to(ROOT / "xqajit").parts[0].removesuffix(".py") for path in ROOT.glob("xqajit/**/*.py")} == {
        *LAYERS,
        "__init__",
    }


def test_the_gpu_path_does_not_import_the_emulator():
    program = "import sys, xqajit, xqajit.runtime.gpu; xqajit.Engine(); assert 'xqajit.emulator' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_page_size_that_the_loader_cannot_take_does_not_compile(monkeypatch):
    monkeypatch.setattr(xqajit.DecodeSpec, "_check_page_size", lambda _: None)
    spec = xqajit.DecodeSpec(64, 8, 2, page_size=24)
    with pytest.raises(xqajit.CompileError, match="must not cross a page"):
        xqajit.Engine().compile(spec, "sm_80")


@pytest.mark.parametrize("name", [name for name in OPS if hasattr(xqajit, name)])
def test_a_function_shows_its_public_signature(name):
    function = getattr(xqajit, name)
    names = list(inspect.signature(function).parameters)
    assert names[-2:] == ["stream", "engine"] and not {"call", "_"} & set(names) and function.__doc__


def test_a_wrong_call_is_a_type_error_even_after_a_right_one(emulated):
    x, positions, rope, engine = np.ones((1, 1, 24), np.float32), np.array([3]), xqajit.Rope(24), emulated()
    xqajit.apply_rope(x, positions, rope, engine=engine)
    for arguments, keywords in [
        ((x, positions, rope), {"outs": None}),
        ((x, positions, rope), {"x": x}),
        ((x, positions, rope, None, None), {}),
        ((x, positions), {}),
        ((), {"positions": positions, "rope": rope}),
    ]:
        with pytest.raises(TypeError, match="apply_rope"):
            xqajit.apply_rope(*arguments, **keywords, engine=engine)


def test_the_first_parameter_decides_the_library_whatever_the_keywords_order(emulated):
    out = xqajit.apply_rope(positions=np.array([3]), rope=xqajit.Rope(24), x=torch.ones(1, 1, 24), engine=emulated())
    assert isinstance(out, torch.Tensor)


def test_none_is_not_a_default(emulated):
    q, k = np.ones((1, 8, 64), np.float16), np.ones((1, 4, 2, 64), np.float16)
    xqajit.decode_attention(q, k, k, np.int32([4]), engine=(engine := emulated()))
    with pytest.raises(xqajit.InputError, match="causal"):
        xqajit.decode_attention(q, k, k, np.int32([4]), causal=None, engine=engine)


MISTAKES = """
from typing import Unpack

from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops.attention.blocks import Sinks, Skipping


@op_function
def mistaken(call: Call, sinks: Array, unread: float, **_: Unpack[Launching]) -> None:
    call.launch(call.pinned, 1, [Skipping(skip_factr=1.0), Sinks(sinks=sinks)], [])
"""


@pytest.mark.slow
def test_lint_finds_a_misspelt_field_a_wrong_type_and_an_unread_argument():
    def run(*command):
        return subprocess.run(
            [sys.executable, "-m", *command], input=MISTAKES, cwd=ROOT, capture_output=True, text=True
        )

    pytest.importorskip("mypy")
    assert "ARG001" in run("ruff", "check", "--stdin-filename=xqajit/ops/new/call.py").stdout
    (ROOT / "build").mkdir(exist_ok=True)
    (ROOT / "build" / "mistakes.py").write_text(MISTAKES)
    found = run("mypy", "build/mistakes.py").stdout
    assert 'argument "skip_factr"' in found and 'Argument "sinks" to "Sinks" has incompatible type' in found
