"""Writes the PTX fixtures in this folder, which give the instruction models a second author.

Needs Triton but no GPU: `pip install --no-deps triton && python generate.py`. The tests need neither.
"""

import json
import os
import re
from pathlib import Path

os.environ["TRITON_DISABLE_LINE_INFO"] = "1"

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier

HERE = Path(__file__).parent


@triton.jit
def two_products(q, k, v, out, steps, WIDTH: tl.constexpr):
    """Attention without the softmax: the sum over tiles of (q kᵀ) v, loaded through pointers."""
    rows, tokens, columns = tl.arange(0, 64), tl.arange(0, WIDTH), tl.arange(0, WIDTH)
    queries = tl.load(q + rows[:, None] * WIDTH + columns)
    total = tl.zeros((64, WIDTH), tl.float32)
    for step in range(steps):
        tile = (step * WIDTH + tokens[:, None]) * WIDTH + columns
        scores = tl.dot(queries, tl.load(k + tile).T)
        total = tl.dot(scores.to(queries.dtype), tl.load(v + tile), total)
    tl.store(out + rows[:, None] * WIDTH + columns, total)


@triton.jit
def two_products_tma(q, k, v, out, steps, WIDTH: tl.constexpr, ROWS: tl.constexpr, SPECIALIZE: tl.constexpr):
    """The same through tensor maps, whose swizzle follows from the width."""
    queries = q.load([0, 0])
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    for step in tl.range(steps, warp_specialize=SPECIALIZE):
        scores = tl.dot(queries, k.load([step * WIDTH, 0]).T)
        total = tl.dot(scores.to(queries.dtype), v.load([step * WIDTH, 0]), total)
    tl.store(out + tl.arange(0, ROWS)[:, None] * WIDTH + tl.arange(0, WIDTH), total)


@gluon.jit
def offsets(ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    rows, columns = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT)), gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))
    return rows[:, None] * COLUMNS + columns[None, :]


@gluon.jit
def in_shared_memory(matrix, ROWS: gl.constexpr, DEPTH: gl.constexpr):
    dtype: gl.constexpr = matrix.dtype.element_ty
    layout: gl.constexpr = gl.BlockedLayout([1, 128 // dtype.primitive_bitwidth], [4, 8], [4, 1], [1, 0])
    values = gl.load(matrix + offsets(ROWS, DEPTH, layout))
    return gl.allocate_shared_memory(dtype, [ROWS, DEPTH], gl.NVMMASharedLayout(128, dtype.primitive_bitwidth), values)


@gluon.jit
def a_and_room_for_d(a, ROWS: gl.constexpr, DEPTH: gl.constexpr, HOLD: gl.constexpr):
    if HOLD:
        layout: gl.constexpr = blackwell.TensorMemoryLayout([ROWS, DEPTH], 1)
        left = blackwell.allocate_tensor_memory(a.dtype.element_ty, [ROWS, DEPTH], layout)
        left.store(gl.load(a + offsets(ROWS, DEPTH, left.get_reg_layout())))
    else:
        left = in_shared_memory(a, ROWS, DEPTH)
    return left, blackwell.allocate_tensor_memory(gl.float32, [ROWS, 64], blackwell.TensorMemoryLayout([ROWS, 64], 1))


@gluon.jit
def pair_of_products(a, b, out, ROWS: gl.constexpr, DEPTH: gl.constexpr, HOLD: gl.constexpr, TRANSPOSE: gl.constexpr):
    """[2 ROWS, DEPTH] by [DEPTH, 64] as two products. With 64 rows, the second lies 16 lanes after the first."""
    right = in_shared_memory(b, 64, DEPTH)
    if TRANSPOSE:
        right = right.permute((1, 0))
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, count=2)
    first, upper = a_and_room_for_d(a, ROWS, DEPTH, HOLD)
    second, lower = a_and_room_for_d(a + ROWS * DEPTH, ROWS, DEPTH, HOLD)
    fence_async_shared()
    blackwell.tcgen05_mma(first, right, upper, use_acc=False, mbarriers=[done])
    blackwell.tcgen05_mma(second, right, lower, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0)
    gl.store(out + offsets(ROWS, 64, upper.get_reg_layout()), upper.load())
    gl.store(out + ROWS * 64 + offsets(ROWS, 64, lower.get_reg_layout()), lower.load())


@gluon.jit
def transit(a, out, memory, STORE: gl.constexpr, LOAD: gl.constexpr):
    stored: gl.constexpr = memory.get_reg_layout(instr_variant=STORE)
    loaded: gl.constexpr = memory.get_reg_layout(instr_variant=LOAD)
    memory.store(gl.load(a + offsets(128, 16, stored)))
    gl.store(out + offsets(128, 16, loaded), memory.load(loaded))


@gluon.jit
def copies(a, out):
    """Three copies of [128, 16] through tensor memory, each in with one shape and out with another."""
    memory = blackwell.allocate_tensor_memory(gl.float32, [128, 16], blackwell.TensorMemoryLayout([128, 16], 1))
    transit(a, out, memory, "32x32b", "16x64b")
    transit(a, out + 2048, memory, "16x128b", "32x32b")
    transit(a, out + 4096, memory, "32x32b", "16x256b")


def write(name, function, arch, types, constants, stages=1):
    """Returns what a launch must know."""
    signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(place,): [["tt.divisibility", 16]] for place, each in enumerate(types) if each[0] == "*"}
    source = (GluonASTSource if function.is_gluon() else ASTSource)(function, signature, constants, aligned)
    kernel = triton.compile(source, GPUTarget("cuda", arch, 32), {"num_warps": 4, "num_stages": stages})
    lines = (line.strip() for line in re.sub(r"//.*", "", kernel.asm["ptx"]).splitlines())
    header = f"// Compiled by Triton {triton.__version__} from generate.py.\n"
    (HERE / f"{name}.ptx").write_text(header + "".join(" ".join(line.split()) + "\n" for line in lines if line))
    maps = [
        {"box": each["block_size"][::-1], "swizzle": (0, 32, 64, 128)[each["swizzle"]]}
        for each in kernel.metadata.tensordesc_meta or []
    ]
    threads, shared_bytes = 32 * kernel.metadata.num_warps, kernel.metadata.shared
    return {"arch": max(arch, 90), "threads": threads, "shared_bytes": shared_bytes, "maps": maps}


def write_two_products(name, arch, dtype, width, tma, stages, rows=64, specialize=False):
    types = [f"tensordesc<{dtype}[{box},{width}]>" if tma else f"*{dtype}" for box in (rows, width, width)]
    constants = {"WIDTH": width} | ({"ROWS": rows, "SPECIALIZE": specialize} if tma else {})
    launch = write(name, two_products_tma if tma else two_products, arch, [*types, "*fp32", "i32"], constants, stages)
    return {"dtype": dtype, "rows": rows, "width": width} | launch


TWO_PRODUCTS = {
    "mma_fp16": (80, "fp16", 32, False, 3),
    "mma_bf16": (80, "bf16", 16, False, 2),
    "wgmma_stores": (90, "bf16", 32, False, 1),
    "wgmma_tma_swizzle32": (90, "fp16", 16, True, 2),
    "wgmma_tma_swizzle64": (90, "bf16", 32, True, 3),
    "wgmma_tma_swizzle128": (90, "fp16", 64, True, 3),
    "wgmma_tma_two_boxes": (90, "fp16", 128, True, 2),
    "tcgen05_swizzle64": (103, "bf16", 32, True, 2),
    "tcgen05_two_boxes": (100, "fp16", 128, True, 1),
    "tcgen05_specialized": (100, "bf16", 64, True, 2, 128, True),
}
PAIR = pair_of_products, 100, ["*fp16", "*fp16", "*fp32"]
E4M3_PAIR = pair_of_products, 100, ["*fp8e4nv", "*fp8e4nv", "*fp32"]
OTHERS = {
    "tcgen05_interleaved": (*PAIR, {"ROWS": 64, "DEPTH": 64, "HOLD": True, "TRANSPOSE": False}),
    "tcgen05_held": (*PAIR, {"ROWS": 128, "DEPTH": 64, "HOLD": True, "TRANSPOSE": True}),
    "tcgen05_shared": (*PAIR, {"ROWS": 64, "DEPTH": 64, "HOLD": False, "TRANSPOSE": True}),
    "tcgen05_e4m3": (*E4M3_PAIR, {"ROWS": 128, "DEPTH": 128, "HOLD": False, "TRANSPOSE": True}),
    "tcgen05_e4m3_held": (*E4M3_PAIR, {"ROWS": 128, "DEPTH": 128, "HOLD": True, "TRANSPOSE": True}),
    "tcgen05_e4m3_two_panels": (*E4M3_PAIR, {"ROWS": 64, "DEPTH": 256, "HOLD": False, "TRANSPOSE": True}),
    "tcgen05_copies": (copies, 100, ["*fp32", "*fp32"], {}),
}

if __name__ == "__main__":
    launches = {name: write_two_products(name, *case) for name, case in TWO_PRODUCTS.items()}
    launches |= {name: write(name, *case) for name, case in OTHERS.items()}
    entries = [f"  {json.dumps(name)}: {json.dumps(launch)}" for name, launch in launches.items()]
    (HERE / "launches.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
