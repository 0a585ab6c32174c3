from functools import cache

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.rope import head_groups
from xqajit.ops.rope.spec import RopeSpec

_FIELDS = ("const T* x", "T* q", "T* k", "T* v", "i64 x_strides[2]", "i64 q_strides[2]", "int q_heads", "int kv_heads")


@cache
def plan(spec: RopeSpec, arch: Arch) -> Plan:
    return head_groups.plan(
        "rope/rope.cu", "xqajit_rope", _FIELDS, spec.head_size, spec.dtype, spec.dtype, spec.rope_style
    )
