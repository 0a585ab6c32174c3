"""Dense scaled dot-product attention."""

from xqajit.jit.op import Op, register
from xqajit.ops.sdpa.call import sdpa
from xqajit.ops.sdpa.cases import cases
from xqajit.ops.sdpa.plan import plan
from xqajit.ops.sdpa.spec import SdpaSpec

__all__ = ["SdpaSpec", "sdpa"]

register(Op(SdpaSpec, plan, sdpa, cases))
