from functools import cache

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.rwkv import batch
from xqajit.ops.rwkv.spec import RwkvSpec
from xqajit.runtime.params import Params

_CHUNK = 8  # tokens between barriers


@cache
def plan(spec: RwkvSpec, arch: Arch) -> Plan:
    size, wkv6 = spec.head_size, spec.kind == "wkv6"
    threads = _CHUNK * size // 4
    params = Params(
        *("const T* r", "const T* k", "const T* v", "const void* w", "T* y", "float* state"),
        *(f"i64 {name}_strides[3]" for name in ("r", "k", "v", "w", "y", "state")),
        *("u32 heads", "u32 group", "int w_is_float", "int wide"),
        *(("const void* u", "i64 u_stride", "int u_is_float") if wkv6 else ("float scale",)),
        *batch.DECLARATIONS,
    )
    shared_bytes = _CHUNK * (16 * size + 16 * threads + size * wkv6)
    context = spec.fields() | {"types": {spec.dtype}, "shared_bytes": shared_bytes, "unroll": 4 if size <= 64 else 2}
    # Without a stated occupancy, ptxas spills a few registers to reach a higher one.
    blocks_per_sm = 384 // threads if size <= 64 else 1
    choices = {"chunk_tokens": _CHUNK, "state_registers": size * size // threads, "blocks_per_sm": blocks_per_sm}
    context |= choices
    return Plan("rwkv/recurrence.cu", f"xqajit_{spec.kind}", params, threads, context, shared_bytes, choices)
