"""MLA's expanded keys, for prefill."""

from xqajit.jit.op import Op, register
from xqajit.ops.concat_mla.call import concat_mla_k
from xqajit.ops.concat_mla.cases import cases
from xqajit.ops.concat_mla.plan import plan
from xqajit.ops.concat_mla.spec import ConcatMlaSpec

__all__ = ["ConcatMlaSpec", "concat_mla_k"]

register(Op(ConcatMlaSpec, plan, concat_mla_k, cases))
