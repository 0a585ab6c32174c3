"""The tensor-core, tensor memory, TMA and mbarrier models against PTX from another compiler."""

import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.emulator.harness import buffer_of, faults, pointer
from xqajit.emulator import Emulator, TensorMap

FIXTURES = Path(__file__).parent / "triton_ptx"
LAUNCHES = json.loads((FIXTURES / "launches.json").read_text())
TWO_PRODUCTS = [name for name, launch in LAUNCHES.items() if "width" in launch]
PAIRS_OF_PRODUCTS = {  # The rows of both, the depth, the type, and whether b is transposed.
    "tcgen05_interleaved": (128, 64, np.float16, False),
    "tcgen05_held": (256, 64, np.float16, True),
    "tcgen05_shared": (128, 64, np.float16, True),
    "tcgen05_e4m3": (256, 128, ml_dtypes.float8_e4m3fn, True),
    "tcgen05_e4m3_held": (256, 128, ml_dtypes.float8_e4m3fn, True),
    "tcgen05_e4m3_two_panels": (128, 256, ml_dtypes.float8_e4m3fn, True),
}
STEPS = 5


def run_fixture(name, params, arrays, tcgen05_fences=False):
    launch = LAUNCHES[name]
    emulator = Emulator(f"sm_{launch['arch']}a")
    with emulator.profile() as profile:
        emulator.launch(
            (FIXTURES / f"{name}.ptx").read_text(),
            grid=(1, 1, 1),
            threads=launch["threads"],
            shared_bytes=launch["shared_bytes"],
            params=[*params, bytes(8), bytes(8)],  # Triton adds two scratch pointers
            buffers=[buffer_of("array", array) for array in arrays],
            tcgen05_fences=tcgen05_fences,
        )
    assert any(opcode.startswith(name.partition("_")[0] + ".") for opcode in profile.opcodes)


def check_two_products(name):
    launch = LAUNCHES[name]
    width, dtype = launch["width"], {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}[launch["dtype"]]
    random = np.random.default_rng(0)
    # With tensor maps the last tile hangs over the end, and is filled with zeros.
    tokens = STEPS * width - 3 * bool(launch["maps"])
    inputs = [random.integers(-2, 3, (rows, width)).astype(dtype) for rows in (launch["rows"], tokens, tokens)]
    out = np.zeros((launch["rows"], width), np.float32)
    params = [] if launch["maps"] else [pointer(array) for array in inputs]
    for array, layout in zip(inputs, launch["maps"], strict=False):
        box, swizzle = tuple(layout["box"]), layout["swizzle"]
        params.append(TensorMap(array.ctypes.data, 2, array.shape[::-1], array.strides[:1], box, swizzle))
        params += [*(struct.pack("i", size) for size in array.shape), struct.pack("q", width), struct.pack("q", 1)]
    run_fixture(name, [*params, pointer(out), struct.pack("i", STEPS)], [*inputs, out])

    q, k, v = (array.astype(np.float64) for array in inputs)
    np.testing.assert_array_equal(out, q @ k.T @ v)


@pytest.mark.parametrize("name", TWO_PRODUCTS)
def test_tritons_products_are_exact(name):
    check_two_products(name)


def check_pair_of_products(name, tcgen05_fences=False):
    rows, depth, dtype, transposes = PAIRS_OF_PRODUCTS[name]
    random = np.random.default_rng(0)
    a, b = (random.integers(-8, 9, (count, depth)).astype(dtype) for count in (rows, 64))
    arrays = a, b, np.zeros((rows, 64), np.float32)
    run_fixture(name, map(pointer, arrays), arrays, tcgen05_fences)
    np.testing.assert_array_equal(arrays[2], a.astype(np.float64) @ (b.T if transposes else b).astype(np.float64))


@pytest.mark.parametrize("name", PAIRS_OF_PRODUCTS)
def test_pairs_of_products_are_exact(name):
    check_pair_of_products(name)


def test_every_shape_of_tensor_memory_keeps_the_order():
    a, out = np.arange(128 * 16, dtype=np.float32), np.zeros((3, 128 * 16), np.float32)
    run_fixture("tcgen05_copies", [pointer(a), pointer(out)], [a, out])
    assert (out == a).all()


def test_the_fences_that_triton_leaves_out_are_asked_for_by_default():
    with faults("missing tcgen05.fence"):
        check_pair_of_products("tcgen05_held", tcgen05_fences=True)
