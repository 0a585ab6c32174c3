"""A few specs that between them take every switch of the family, and each op's cases."""

import xqajit
from tests.rope.streaming import check
from xqajit.ops.conv1d.cases import case as convolution_case
from xqajit.ops.delta_rule.cases import case as delta_case
from xqajit.ops.mamba2.cases import case as mamba_case
from xqajit.ops.rwkv.cases import case as rwkv_case

DELTA = xqajit.GatedDeltaRuleSpec(128)  # on wgmma, with two teams
KDA = xqajit.GatedDeltaRuleSpec(32, 16, "float16", by_channel=True)
MAMBA = xqajit.Mamba2Spec(48, 32, "float16")
WKV = xqajit.RwkvSpec(64, "bfloat16")
CONVOLUTION = xqajit.CausalConv1dSpec()
RECURRENCES = [DELTA, KDA, MAMBA, WKV]
FLOAT32 = [xqajit.GatedDeltaRuleSpec(16, dtype="float32"), xqajit.Mamba2Spec(16, 16, "float32")]

_CASES = {"gated_delta_rule": delta_case, "mamba2": mamba_case, "rwkv": rwkv_case, "causal_conv1d": convolution_case}


def case_of(spec, step):
    return _CASES[spec.op](spec, step)


def check_step(engine, spec, step):
    check(engine, spec, case_of(spec, step))
