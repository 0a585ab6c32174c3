from functools import cache

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.merge.spec import MergeSpec
from xqajit.runtime.params import Params

THREADS = 128
PARTS = 8  # that one launch takes
AXES = 3  # leading axes that one launch takes, after those that step evenly are joined
RUNS = 2  # of a row, per thread


@cache
def plan(spec: MergeSpec, arch: Arch) -> Plan:
    params = Params(
        *(f"const T* out{part}" for part in range(PARTS)),
        *(f"const float* lse{part}" for part in range(PARTS)),
        *(f"i64 {name}_layouts[{PARTS * (AXES + 1)}]" for name in ("out", "lse")),
        *("T* out", "float* lse", "float* partial", "const float* earlier_lse"),
        *(f"i64 {name}_layout[{AXES + 1}]" for name in ("out", "lse")),
        *(f"u32 sizes[{AXES}]", "int axes", "u32 rows", "int size", "int columns", "int parts", "int wide"),
    )
    context = {"types": {spec.dtype}, "dtype": spec.dtype, "parts": PARTS, "axes": AXES, "runs": RUNS}
    return Plan("merge/merge.cu", "xqajit_merge", params, THREADS, context, choices={"parts_per_launch": PARTS})
