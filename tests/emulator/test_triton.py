"""The tensor-core, TMA and mbarrier models against PTX from another compiler."""

import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.emulator.harness import buffer_of, pointer
from xqajit.emulator import Emulator, TensorMap

FIXTURES = Path(__file__).parent / "triton_ptx"
LAUNCHES = json.loads((FIXTURES / "launches.json").read_text())
STEPS = 5


@pytest.mark.parametrize("name", LAUNCHES)
def test_tritons_products_are_exact(name):
    launch, ptx = LAUNCHES[name], (FIXTURES / f"{name}.ptx").read_text()
    width, dtype = launch["width"], {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}[launch["dtype"]]
    random = np.random.default_rng(0)
    # With tensor maps the last tile hangs over the end, and is filled with zeros.
    tokens = STEPS * width - 3 * bool(launch["maps"])
    inputs = [random.integers(-2, 3, (rows, width)).astype(dtype) for rows in (64, tokens, tokens)]
    out = np.zeros((64, width), np.float32)
    params = [] if launch["maps"] else [pointer(array) for array in inputs]
    for array, layout in zip(inputs, launch["maps"], strict=False):
        box, swizzle = tuple(layout["box"]), layout["swizzle"]
        params.append(TensorMap(array.ctypes.data, 2, array.shape[::-1], array.strides[:1], box, swizzle))
        params += [*(struct.pack("i", size) for size in array.shape), struct.pack("q", width), struct.pack("q", 1)]
    params += [pointer(out), struct.pack("i", STEPS), bytes(8), bytes(8)]  # Triton adds two scratch pointers
    buffers = [buffer_of("array", array) for array in (*inputs, out)]

    emulator = Emulator()
    with emulator.profile() as profile:
        emulator.launch(
            ptx, grid=(1, 1, 1), threads=128, shared_bytes=launch["shared_bytes"], params=params, buffers=buffers
        )

    q, k, v = (array.astype(np.float64) for array in inputs)
    np.testing.assert_array_equal(out, q @ k.T @ v)
    assert any(opcode.startswith(name.partition("_")[0] + ".") for opcode in profile.opcodes)
