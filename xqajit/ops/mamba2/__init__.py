"""Mamba2's selective state space."""

from xqajit.jit.op import Op, register
from xqajit.ops.mamba2.call import mamba2
from xqajit.ops.mamba2.cases import cases
from xqajit.ops.mamba2.spec import Mamba2Spec
from xqajit.ops.recurrent.plan import plan
from xqajit.ops.recurrent.spec import companions

__all__ = ["Mamba2Spec", "mamba2"]

register(Op(Mamba2Spec, plan, mamba2, cases, companions))
