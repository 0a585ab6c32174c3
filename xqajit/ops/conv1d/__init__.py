"""The short convolution that comes before a delta net or Mamba2."""

from xqajit.jit.op import Op, register
from xqajit.ops.conv1d.call import causal_conv1d
from xqajit.ops.conv1d.cases import cases
from xqajit.ops.conv1d.plan import plan
from xqajit.ops.conv1d.spec import CausalConv1dSpec

__all__ = ["CausalConv1dSpec", "causal_conv1d"]

register(Op(CausalConv1dSpec, plan, causal_conv1d, cases))
