"""What the peers need in order to build."""

import os
import shutil
import subprocess

import pytest

from benchmarks.peers import flashinfer


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_finds_curand_in_a_wheel_and_keeps_its_own_runtime_headers(tmp_path, monkeypatch):
    (wheel := tmp_path / "wheel").mkdir()
    (wheel / "curand_kernel.h").write_text("int found;")
    (wheel / "cuda_fp16.h").write_text("#error from another release")
    (source := tmp_path / "prefill.cu").write_text("#include <cuda_fp16.h>\n#include <curand_kernel.h>")
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(flashinfer, "find_nvidia_header_directory", {"curand": str(wheel)}.get)
    flashinfer._prepare_builds.__wrapped__()
    done = subprocess.run(["nvcc", "-E", source], env=os.environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
