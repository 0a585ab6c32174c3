"""A few specs that between them take every switch of the family, and each op's cases."""

import numpy as np

import xqajit
from tests.rope.streaming import check
from xqajit.jit.op import op_of
from xqajit.ops.cases import TOLERANCE
from xqajit.ops.conv1d.cases import case as convolution_case
from xqajit.ops.delta_rule.cases import case as delta_case
from xqajit.ops.delta_rule.reference import gated_delta_rule
from xqajit.ops.mamba2.cases import case as mamba_case
from xqajit.ops.mamba2.reference import mamba2
from xqajit.ops.recurrent.cases import Step, recurrent_error
from xqajit.ops.rwkv.cases import case as rwkv_case
from xqajit.ops.rwkv.reference import rwkv

DELTA = xqajit.GatedDeltaRuleSpec(128)  # on wgmma, with two teams
KDA = xqajit.GatedDeltaRuleSpec(32, 16, "float16", by_channel=True)
MAMBA = xqajit.Mamba2Spec(48, 32, "float16")
WKV = xqajit.RwkvSpec(64, "bfloat16")
CONVOLUTION = xqajit.CausalConv1dSpec()
RECURRENCES = [DELTA, KDA, MAMBA, WKV]
FLOAT32 = [xqajit.GatedDeltaRuleSpec(16, dtype="float32"), xqajit.Mamba2Spec(16, 16, "float32")]

_CASES = {"gated_delta_rule": delta_case, "mamba2": mamba_case, "rwkv": rwkv_case, "causal_conv1d": convolution_case}
_REFERENCES = {"gated_delta_rule": gated_delta_rule, "mamba2": mamba2, "rwkv": rwkv}


def case_of(spec, step):
    return _CASES[spec.op](spec, step)


def check_step(engine, spec, step):
    check(engine, spec, case_of(spec, step))


def one_prefill(spec, tokens=130, **step):
    """The arguments, with one head and without the axis of sequences."""
    given = case_of(spec, Step("", [tokens], heads=1, **step)).arguments
    return {name: x[0] if np.shape(x)[:2] == (1, tokens) or name == "state" else x for name, x in given.items()}


def check_prefill(engine, spec, given):
    want_y, want_states = _REFERENCES[spec.op](**given)
    state = given["state"][None].copy()
    y = op_of(spec).function(**given | {"state": state}, offsets=np.int32([0, len(want_y)]), engine=engine)
    assert recurrent_error(y, want_y) <= TOLERANCE[spec.dtype]
    assert recurrent_error(state[0], want_states[-1]) <= TOLERANCE[spec.dtype]
