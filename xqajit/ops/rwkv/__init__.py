"""RWKV6's recurrence, and the gated linear attention of its QRWKV variant."""

from xqajit.jit.op import Op, register
from xqajit.ops.recurrent.plan import plan
from xqajit.ops.recurrent.spec import companions
from xqajit.ops.rwkv.call import gated_linear_attention, wkv6
from xqajit.ops.rwkv.cases import cases
from xqajit.ops.rwkv.spec import RwkvSpec

__all__ = ["RwkvSpec", "gated_linear_attention", "wkv6"]

register(Op(RwkvSpec, plan, wkv6, cases, companions, serves=lambda spec: spec.kind == "wkv6"))
register(Op(RwkvSpec, plan, gated_linear_attention, cases, companions, serves=lambda spec: spec.kind == "gla"))
