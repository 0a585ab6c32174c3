"""The gated delta rule of Qwen3.5's delta nets and of Kimi's KDA."""

from xqajit.jit.op import Op, register
from xqajit.ops.delta_rule.call import gated_delta_rule
from xqajit.ops.delta_rule.cases import cases
from xqajit.ops.delta_rule.spec import GatedDeltaRuleSpec
from xqajit.ops.recurrent.plan import plan
from xqajit.ops.recurrent.spec import companions

__all__ = ["GatedDeltaRuleSpec", "gated_delta_rule"]

register(Op(GatedDeltaRuleSpec, plan, gated_delta_rule, cases, companions))
