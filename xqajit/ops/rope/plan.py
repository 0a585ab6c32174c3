from functools import cache

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.rope import head_groups
from xqajit.ops.rope.spec import RopeSpec
from xqajit.runtime.params import Block, Strides, member
from xqajit.runtime.view import View


class Heads(Block):
    x: View = member("const T*")
    x_strides: Strides = member("i64", 2)
    q: View = member("T*")
    q_strides: Strides = member("i64", 2)
    k: View | None = member("T*")
    v: View | None = member("T*")
    q_heads: int = member("int")
    kv_heads: int = member("int")


@cache
def plan(spec: RopeSpec, _arch: Arch) -> Plan:
    rotation = spec.rope_style, spec.mrope, spec.rope_tables
    return head_groups.plan("rope/rope.cu", "xqajit_rope", [Heads], spec.head_size, spec.dtype, spec.dtype, *rotation)
