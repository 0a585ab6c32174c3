"""An image is built without a GPU; eight ranks serve from it, not as root, unable to write and forbidden to compile."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import xqajit
from tests.cli.program import rows, run
from tests.runtime.double.command import run_on_double

MODEL = {"model_type": "llama", "hidden_size": 4096, "num_attention_heads": 64, "num_key_value_heads": 8}
MERGE = ["--op", "merge", "--dtype", "float32"]


@pytest.fixture
def image():
    """Not in tmp_path, which only its owner may enter."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def test_eight_ranks_serve_from_a_read_only_image(image):
    (image / "config.json").write_text(json.dumps(MODEL))
    before = os.umask(0o022)
    try:
        run("warm", image, "--tp", 8, "--max-q-len", 3, "--arch", "sm_90a", "--export", image / "kernels")
    finally:
        os.umask(before)
    specs = xqajit.read_model(image).specs(tp=8, max_q_len=3)
    (image / "rank.toml").write_text("\n".join(spec.manifest_entry() for spec in specs))
    for path in image.rglob("*"):
        path.chmod(path.stat().st_mode & ~0o222)
    image.chmod(0o555)
    contents = sorted(image.rglob("*"))

    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XQAJIT_", "XDG_"))}
    environment |= {"HOME": str(image), "XQAJIT_BUNDLES": str(image / "kernels"), "XQAJIT_NO_COMPILE": "1"}
    command = [sys.executable, Path(__file__).with_name("ranks.py"), image / "rank.toml"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    assert done.returncode == 0, done.stderr
    served = {"root": False, "can_write": False, "origins": ["bundle"], "means": [1, 1.5, 3, 3]}
    assert json.loads(done.stdout) == [served] * 8
    assert done.stderr.count("going on without it") == 8 and sorted(image.rglob("*")) == contents


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_import_and_warm_never_initialise_cuda(tmp_path):
    """A driver that ends any process which initialises it."""
    (tmp_path / "cuda.c").write_text(
        "#include <string.h>\n#include <unistd.h>\n"
        "int cuInit(unsigned flags) { _exit(77); }\n"
        "int cuDriverGetVersion(int *version) { *version = 13000; return 0; }\n"
        "int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, void *status) {\n"
        '  *found = strcmp(name, "cuInit") ? 0 : cuInit;\n  return 0;\n}\n'
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", "cuda.c"], cwd=tmp_path, check=True)

    def status(*words):
        return subprocess.run([sys.executable, *words], env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}).returncode

    assert status("-c", "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)") == 77
    assert status("-m", "xqajit", "warm", *MERGE, "--arch", "sm_90a", "--export", tmp_path / "bundle") == 0


@pytest.mark.slow
def test_sweep_and_preload_on_the_double_of_a_gpu(tmp_path):
    # This process cannot use the GPU, as a fork of one that has initialised CUDA cannot.
    spoilt = "import sys, xqajit.cli; sys.modules['cupy'] = None; xqajit.cli.main()"
    (row,) = json.loads(run_on_double(tmp_path, sys.executable, "-c", spoilt, "sweep", *MERGE, "--json"))
    assert row["ok"] and row["ran_on"] == "gpu" and row["gigabytes_per_second"] > 0
    assert rows("warm", *MERGE, "--arch", "sm_90a")[0]["origin"] == "disk"
    program = """
import cupy, xqajit
from xqajit.runtime.gpu import gpu_launcher
cupy.cuda.Device(1).use()
(artifact,) = xqajit.Engine(allow_compile=False).preload([xqajit.MergeSpec("float32")])
print([artifact.key in gpu_launcher(device)._functions for device in (0, 1)])
"""
    assert run_on_double(tmp_path, sys.executable, "-c", program).strip() == "[False, True]"
