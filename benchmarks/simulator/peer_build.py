"""Compiles kernels from FlashInfer's sources on first use. pip fetches those and nvcc, in fixed releases."""

import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.simulator.builds import built, run_tool
from benchmarks.simulator.cubin import Cubin, load_cubin

FLASHINFER, NVCC = "flashinfer-python==0.6.18", "cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]==13.0.2"
_OPTIONS = "-cubin -std=c++17 -O3 -use_fast_math --expt-relaxed-constexpr -w -DNDEBUG=1 -arch=sm_90a"


def _fetched(name: str, *requirement: str) -> Path:
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *requirement
    return built(name, requirement, lambda path: run_tool(*pip, "--target", path))


def flashinfer_data() -> Path:
    """The folder with its csrc, include and cutlass. Nothing of it is imported."""
    return _fetched("flashinfer", "--no-deps", FLASHINFER) / "flashinfer" / "data"


def compile_peer(source: Path, options: Sequence[str]) -> Cubin:
    options = [*_OPTIONS.split(), *options]

    def build(path: Path) -> None:
        run_tool(_fetched("nvcc", NVCC) / "nvidia" / "cu13" / "bin" / "nvcc", source, "-o", path, options=options)

    inputs = FLASHINFER, NVCC, source.read_bytes(), options
    return load_cubin(built(f"{source.stem}.cubin", inputs, build).read_bytes())
