"""Fragment layouts and swizzles against `tensor-layouts`, an independent statement of CuTe's."""

import ml_dtypes
import numpy as np
import pytest
from tensor_layouts import Layout, Swizzle, atoms_nv, mode, size

from tests.emulator.harness import evaluate, run
from xqajit.emulator.layouts import accumulator_fragment, swizzle

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "e4m3": ml_dtypes.float8_e4m3fn}


def offsets(layout):
    """[thread, value] of a thread-value layout."""
    return np.array([[layout(t, v) for v in range(size(mode(layout, 1)))] for t in range(size(mode(layout, 0)))])


def fragments(matrix, layout):
    return np.ascontiguousarray(matrix.ravel(order="F")[offsets(layout)])


def registers(start, count):
    return "{" + ", ".join(f"%{place}" for place in range(start, start + count)) + "}"


def multiply(atom, name, a, b, c, warps=1):
    """`b` is [n, k]. Returns each warp's fragments of the result."""
    x, y = (
        fragments(matrix.astype(DTYPES[name]), layout).view("u4")
        for matrix, layout in ((a, atom.a_layout), (b, atom.b_layout))
    )
    z = np.tile(fragments(c.astype(np.float32), atom.c_layout), (warps, 1, 1))
    inputs = [
        f'"r"({array}[t % 32 * {n} + {i}])' for array, n in (("x", x.shape[1]), ("y", y.shape[1])) for i in range(n)
    ]
    instruction = f"mma.sync.aligned.m16n8k{a.shape[1]}.row.col.f32.{name}.{name}.f32"
    operands = [registers(0, 4), registers(4, x.shape[1]), registers(4 + x.shape[1], y.shape[1]), registers(0, 4)]
    outputs = ", ".join(f'"+f"(z[4 * t + {i}])' for i in range(4))
    body = f'asm("{instruction} {", ".join(operands)};" : {outputs} : {", ".join(inputs)});'
    run(body, threads=32 * warps, x=x, y=y, z=z)
    return z


@pytest.mark.parametrize(
    ("atom", "name"),
    [
        (atoms_nv.SM80_16x8x16_F32F16F16F32_TN, "f16"),
        (atoms_nv.SM80_16x8x16_F32BF16BF16F32_TN, "bf16"),
        (atoms_nv.SM80_16x8x8_F32F16F16F32_TN, "f16"),
        (atoms_nv.SM80_16x8x8_F32TF32TF32F32_TN, "tf32"),
        (atoms_nv.SM80_16x8x4_F32TF32TF32F32_TN, "tf32"),
        (atoms_nv.SM89_16x8x32_F32E4M3E4M3F32_TN, "e4m3"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_mma(atom, name):
    random, depth = np.random.default_rng(0), atom.shape_mnk[2]
    a, b, c = (random.integers(-8, 9, shape).astype(float) for shape in ((16, depth), (8, depth), (16, 8)))
    np.testing.assert_array_equal(multiply(atom, name, a, b, c)[0], fragments(a @ b.T + c, atom.c_layout))


def test_nan_reaches_only_its_own_row_or_column_even_times_zero():
    atom = atoms_nv.SM80_16x8x16_F32F16F16F32_TN
    a, b, want = np.zeros((16, 16)), np.zeros((8, 16)), np.zeros((16, 8))
    a[9, 2] = b[5, 11] = want[9] = want[:, 5] = np.nan
    np.testing.assert_array_equal(multiply(atom, "f16", a, b, np.zeros((16, 8)))[0], fragments(want, atom.c_layout))


def test_a_product_has_the_same_bits_in_every_row_column_and_warp():
    row, column = np.random.default_rng(0).normal(size=(2, 16)) * 2.0 ** np.arange(-24, 24, 3)
    a, b = np.tile(row, (16, 1)), np.tile(column[::-1], (8, 1))
    got = multiply(atoms_nv.SM80_16x8x16_F32BF16BF16F32_TN, "bf16", a, b, np.zeros((16, 8)), warps=3)
    assert got.any() and len(np.unique(got.view("u4"))) == 1


@pytest.mark.parametrize("kind", ["U32x1_%sSM_N", "U32x2_%sSM_N", "U32x4_%sSM_N", "U16x2_%sSM_T", "U16x8_%sSM_T"])
@pytest.mark.parametrize("loads", [True, False])
def test_ldmatrix_and_stmatrix(kind, loads):
    atom = getattr(atoms_nv, "SM75_" + kind % "LD" if loads else "SM90_" + kind % "ST")
    places = offsets(atom.dst_layout_bits if loads else atom.src_layout_bits)[:, ::16] // 16
    count = places.shape[1] // 2
    tiles, held = np.arange(places.size, dtype=np.uint16), np.ascontiguousarray(places, np.uint16)
    got = np.zeros_like(held if loads else tiles)
    shape = f"sync.aligned.m8n8.x{count}{'.trans' * kind.endswith('T')}.shared.b16"
    operands = ", ".join(f'"{"=" * loads}r"(held[t * {count} + {i}])' for i in range(count))
    address = '"r"(shared(smem + 4 * t))'  # lanes whose address is unused point outside
    each_word = f"for (int i = t; i < {32 * count}; i += 32)"
    if loads:
        body = f"""{each_word} smem[i] = tiles[i]; __syncwarp();
            asm volatile("ldmatrix.{shape} {registers(0, count)}, [%{count}];" : {operands} : {address} : "memory");"""
        run(body, shared=128 * count, tiles=tiles.view("u4"), held=got.view("u4"))
    else:
        body = f"""PTX("stmatrix.{shape} [%{count}], {registers(0, count)};", {operands}, {address});
            __syncwarp(); {each_word} tiles[i] = smem[i];"""
        run(body, shared=128 * count, tiles=got.view("u4"), held=held.view("u4"))
    np.testing.assert_array_equal(got, held if loads else tiles)


def test_movmatrix():
    layout, matrix = Layout(((4, 8), 2), ((16, 1), 8)), np.arange(64, dtype=np.uint16).reshape(8, 8)
    got = evaluate("movmatrix.sync.aligned.m8n8.trans.b16", np.uint32, fragments(matrix, layout).view("u4").ravel())
    np.testing.assert_array_equal(got.view("u2").reshape(32, 2), fragments(matrix.T, layout))


@pytest.mark.parametrize("columns", [8, 24, 128, 256])
def test_a_warpgroups_accumulators(columns):
    row, column = (each[:, :, 0].T for each in accumulator_fragment(columns))
    ours = np.concatenate([16 * warp + row + 64 * column for warp in range(4)])
    np.testing.assert_array_equal(ours, offsets(atoms_nv.gmma_c_layout(columns)))


@pytest.mark.parametrize(("span", "bits"), [(32, 1), (64, 2), (128, 3)])
def test_swizzles(span, bits):
    assert swizzle(np.arange(4096), span).tolist() == [Swizzle(bits, 4, 3)(address) for address in range(4096)]
