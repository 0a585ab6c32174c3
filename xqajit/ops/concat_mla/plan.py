from functools import cache

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.concat_mla.spec import ConcatMlaSpec
from xqajit.runtime.params import Params

WARPS = 4
IN_FLIGHT = 4  # loads per thread


@cache
def plan(spec: ConcatMlaSpec, arch: Arch) -> Plan:
    params = Params(
        *("void* k", "const void* k_nope", "const void* k_rope"),
        *("i64 k_strides[2]", "i64 k_nope_strides[2]", "i64 k_rope_stride"),
        *("u32 tokens", "u32 heads", "u32 nope_size", "u32 rope_size", "u32 warps_per_token", "int unit_bytes"),
    )
    return Plan("concat_mla/concat.cu", "xqajit_concat_mla_k", params, 32 * WARPS, {"in_flight": IN_FLIGHT})
