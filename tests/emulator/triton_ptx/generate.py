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
def two_products_tma(q, k, v, out, steps, WIDTH: tl.constexpr):
    """The same through tensor maps, whose swizzle follows from the width."""
    queries = q.load([0, 0])
    total = tl.zeros((64, WIDTH), tl.float32)
    for step in range(steps):
        scores = tl.dot(queries, k.load([step * WIDTH, 0]).T)
        total = tl.dot(scores.to(queries.dtype), v.load([step * WIDTH, 0]), total)
    tl.store(out + tl.arange(0, 64)[:, None] * WIDTH + tl.arange(0, WIDTH), total)


def build(name, arch, dtype, width, tma, stages):
    boxes = {"q": 64, "k": width, "v": width}
    signature = {key: f"tensordesc<{dtype}[{rows},{width}]>" if tma else f"*{dtype}" for key, rows in boxes.items()}
    signature |= {"out": "*fp32", "steps": "i32", "WIDTH": "constexpr"}
    aligned = {(place,): [["tt.divisibility", 16]] for place in ((3,) if tma else range(4))}
    source = ASTSource(two_products_tma if tma else two_products, signature, {"WIDTH": width}, aligned)
    kernel = triton.compile(source, GPUTarget("cuda", arch, 32), {"num_warps": 4, "num_stages": stages})
    lines = (line.strip() for line in re.sub(r"//.*", "", kernel.asm["ptx"]).splitlines())
    header = f"// Compiled by Triton {triton.__version__} from generate.py.\n"
    (HERE / f"{name}.ptx").write_text(header + "".join(" ".join(line.split()) + "\n" for line in lines if line))
    maps = [
        {"box": each["block_size"][::-1], "swizzle": (0, 32, 64, 128)[each["swizzle"]]}
        for each in (kernel.metadata.tensordesc_meta if tma else [])
    ]
    return {"dtype": dtype, "width": width, "shared_bytes": kernel.metadata.shared, "maps": maps}


CASES = {
    "mma_fp16": (80, "fp16", 32, False, 3),
    "mma_bf16": (80, "bf16", 16, False, 2),
    "wgmma_stores": (90, "bf16", 32, False, 1),
    "wgmma_tma_swizzle32": (90, "fp16", 16, True, 2),
    "wgmma_tma_swizzle64": (90, "bf16", 32, True, 3),
    "wgmma_tma_swizzle128": (90, "fp16", 64, True, 3),
    "wgmma_tma_two_boxes": (90, "fp16", 128, True, 2),
}

if __name__ == "__main__":
    launches = [f"  {json.dumps(name)}: {json.dumps(build(name, *case))}" for name, case in CASES.items()]
    (HERE / "launches.json").write_text("{\n" + ",\n".join(launches) + "\n}\n")
