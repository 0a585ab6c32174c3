"""As a user gets it: installed outside the checkout, with no extra."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("XQAJIT", "PYTHONPATH"))}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for command in (["init"], ["add", "."], ["commit", "--message", "The working tree"]):
        run("git", *identity, *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_warms_and_decodes(tmp_path, repository, programs, source):
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":  # built from the source distribution, so that one is tested too
        run(sys.executable, "-m", "build", "--outdir", tmp_path, repository, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    run(programs / "pip", "uninstall", "--yes", "xqajit", cwd=tmp_path)
    run(programs / "pip", "install", requirement, cwd=tmp_path)
    location = run(programs / "python", "-c", "import xqajit; print(xqajit.__file__)", cwd=tmp_path)
    assert Path(location).is_relative_to(programs.parent)

    shape = "--head-size", "128", "--num-q-heads", "32", "--num-kv-heads", "8"
    warm = programs / "xqajit", "warm", *shape, "--arch", "sm_80", "--cache-dir", tmp_path / "kernels", "--json"
    assert [json.loads(run(*warm, cwd=tmp_path))[0]["origin"] for _ in range(2)] == ["compiled", "disk"]
    demo = shutil.copy(ROOT / "examples" / "demo.py", tmp_path)
    assert "Emulator" in run("env", "CUDA_VISIBLE_DEVICES=", programs / "python", demo, cwd=tmp_path)
