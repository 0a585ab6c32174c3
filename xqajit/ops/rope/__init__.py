"""Rotary position embeddings."""

from xqajit.jit.op import Op, register
from xqajit.ops.rope.call import apply_rope, rope_qkv
from xqajit.ops.rope.cases import cases, qkv_cases
from xqajit.ops.rope.frequencies import Rope
from xqajit.ops.rope.plan import plan
from xqajit.ops.rope.spec import RopeQkvSpec, RopeSpec
from xqajit.ops.rope.tables import RopeTables

__all__ = ["Rope", "RopeQkvSpec", "RopeSpec", "RopeTables", "apply_rope", "rope_qkv"]

register(Op(RopeSpec, plan, apply_rope, cases))
register(Op(RopeQkvSpec, plan, rope_qkv, qkv_cases))
