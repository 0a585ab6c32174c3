"""The C++ core in core/, which executes and times instructions. g++ builds it on first use."""

import ctypes
from ctypes import POINTER, Structure, c_bool, c_char_p, c_double, c_uint32, c_uint64, c_void_p
from dataclasses import astuple, fields
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.simulator.builds import built, run_tool
from benchmarks.simulator.hardware import Hardware

_SOURCES = Path(__file__).with_name("core")
# Contraction would change the last bits of a kernel's results, and the two others let comparisons be vectorised.
_OPTIONS = "-std=c++17 -O3 -march=native -ffp-contract=off -fno-trapping-math -fno-math-errno -fno-strict-aliasing"

CONSTANT_BANKS, REGION_SHIFT = 5, 40
SHARED_WINDOW, LOCAL_WINDOW, CONSTANT_WINDOW = 1 << 32, 2 << 32, 3 << 32
SAMPLE = np.dtype([("cycles", "u4"), ("issues", "u4"), ("first_issue", "u4")])


class Region(Structure):
    _fields_ = (("address", c_uint64), ("bytes", c_uint64), ("host", c_void_p), ("writable", c_uint64))


class Bank(Structure):
    _fields_ = (("bytes", c_char_p), ("size", c_uint64))


class LaunchRecord(Structure):
    _fields_ = (
        *((name, c_uint32 * 3) for name in ("grid", "block")),
        *((name, c_uint32) for name in ("shared_bytes", "stack_bytes", "blocks_per_sm", "profiles")),
        ("constants", Bank * CONSTANT_BANKS),
    )


class Totals(Structure):
    _fields_ = tuple((name, c_uint64) for name in ("cycles", "instructions", "tensor_cycles", "dram_bytes", "l2_bytes"))


_FUNCTIONS = {
    "create_gpu": (c_void_p, c_void_p),
    "destroy_gpu": (None, c_void_p),
    "load_code": (c_void_p, c_void_p, c_void_p, c_uint32, c_void_p),
    "unload_code": (None, c_void_p),
    "warm_l2": (None, c_void_p, c_uint64, c_uint64),
    "start_launch": (None, c_void_p, c_void_p, POINTER(LaunchRecord), POINTER(Region), c_uint32),
    "advance_launch": (c_bool, c_void_p, c_uint64),
    "read_fault": (c_char_p, c_void_p, POINTER(c_uint32)),
    "finish_launch": (None, c_void_p, POINTER(Totals), c_void_p),
}


def packed(hardware: Hardware) -> ctypes.Array[c_double]:
    values = astuple(hardware)
    return (c_double * len(values))(*values)


@cache
def library() -> ctypes.CDLL:
    header = f"struct Hardware {{ double {', '.join(each.name for each in fields(Hardware))}; }};\n"

    def build(path: Path) -> None:
        with TemporaryDirectory() as folder:
            Path(folder, "hardware.h").write_text(header)
            run_tool("g++", _SOURCES / "library.cpp", "-I", folder, "-shared", "-fPIC", "-o", path, *_OPTIONS.split())

    processor = run_tool("g++", "-march=native", "-Q", "--help=target")  # a checkout may move to another machine
    sources = [path.read_bytes() for path in sorted(_SOURCES.iterdir())]
    loaded = ctypes.CDLL(str(built("core.so", (sources, header, _OPTIONS, processor), build)))
    for name, (result, *parameters) in _FUNCTIONS.items():
        getattr(loaded, name).restype, getattr(loaded, name).argtypes = result, parameters
    return loaded
