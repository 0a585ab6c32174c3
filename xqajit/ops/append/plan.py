from functools import cache

from xqajit import dtypes
from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops import indices
from xqajit.ops.append.spec import AppendMlaSpec, AppendSpec
from xqajit.ops.checks import Scale
from xqajit.ops.rope import head_groups
from xqajit.runtime.params import Params

MLA_TOKENS_PER_BLOCK = 4
_SLOTS = (*indices.declarations("slots"), "u64 capacity", "u32 page_size")


@cache
def plan_kv(spec: AppendSpec, arch: Arch) -> Plan:
    fields = [*_SLOTS, "int heads"]
    for name in "kv":
        fields += [f"const T* {name}", f"i64 {name}_strides[2]", *Scale.declarations(f"{name}_scale")]
        fields += [f"Stored* {name}_cache", f"i64 {name}_cache_strides[3]"]
    stored = spec.kv_dtype or spec.dtype
    return head_groups.plan(
        "append/kv.cu", "xqajit_append_kv", fields, spec.head_size, spec.dtype, stored, spec.rope_style
    )


@cache
def plan_mla(spec: AppendMlaSpec, arch: Arch) -> Plan:
    params = Params(
        *("const T* latent", "i64 latent_stride", "int latent_size", "const T* k_rope", "i64 k_rope_stride"),
        *("Stored* cache", "i64 cache_strides[2]", "int size", "u32 tokens", "int wide"),
        *_SLOTS,
        *Scale.declarations("kv_scale"),
    )
    context = spec.fields() | {"types": {spec.dtype, spec.kv_dtype}, "quantized": spec.kv_dtype in dtypes.QUANTIZED}
    return Plan("append/mla.cu", "xqajit_append_mla", params, 32 * MLA_TOKENS_PER_BLOCK, context)
