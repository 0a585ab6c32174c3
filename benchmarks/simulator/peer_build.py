"""Compiles kernels from FlashInfer's sources with nvcc, on first use."""

import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.simulator.builds import built, run_tool
from benchmarks.simulator.cubin import Cubin, load_cubin

FLASHINFER = "flashinfer-python==0.6.18"
_OPTIONS = "-cubin -std=c++17 -O3 -use_fast_math --expt-relaxed-constexpr -w -DNDEBUG=1 -arch=sm_90a"


def flashinfer_data() -> Path:
    """The folder with its csrc, include and cutlass. pip fetches it; nothing of it is imported."""
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", FLASHINFER
    return built("flashinfer", FLASHINFER, lambda path: run_tool(*pip, "--target", path)) / "flashinfer" / "data"


def compile_peer(source: Path, options: Sequence[str]) -> Cubin:
    options = [*_OPTIONS.split(), *options]
    inputs = FLASHINFER, source.read_bytes(), options
    path = built(f"{source.stem}.cubin", inputs, lambda path: run_tool("nvcc", source, "-o", path, options=options))
    return load_cubin(path.read_bytes())
