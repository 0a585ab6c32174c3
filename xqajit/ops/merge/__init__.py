"""Joins attention results over disjoint keys."""

from xqajit.jit.op import Op, register
from xqajit.ops.merge.call import merge_states
from xqajit.ops.merge.cases import cases
from xqajit.ops.merge.plan import plan
from xqajit.ops.merge.spec import MergeSpec

__all__ = ["MergeSpec", "merge_states"]

register(Op(MergeSpec, plan, merge_states, cases))
