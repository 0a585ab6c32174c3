"""The batches that a recurrence is timed on. Its plans change only its prefill."""

from typing import Any

import numpy as np

from xqajit.ops.cases import Case
from xqajit.ops.delta_rule.cases import case as delta_case
from xqajit.ops.delta_rule.spec import GatedDeltaRuleSpec
from xqajit.ops.mamba2.cases import case as mamba_case
from xqajit.ops.mamba2.spec import Mamba2Spec
from xqajit.ops.recurrent.cases import Step
from xqajit.ops.recurrent.spec import RecurrentSpec
from xqajit.ops.rwkv.cases import case as rwkv_case
from xqajit.ops.rwkv.spec import RwkvSpec

_DRAWN_TOKENS = 8
_GROUP = 4


def prefill_arguments(spec: RecurrentSpec, sequences: int, tokens: int, heads: int) -> dict[str, Any]:
    """A few tokens of the op's case, repeated. The sequences are new, so every call gives the same result."""
    shared = heads if spec.shape().by_channel else heads // _GROUP
    drawn = _case(spec, Step("", [_DRAWN_TOKENS], heads=heads, shared_heads=shared, raw_gates=True)).arguments
    lengths, state = np.full(sequences, tokens, np.int32), np.repeat(drawn["state"], sequences, axis=0)
    repeated = {
        name: np.resize(x, (sequences, tokens, *x.shape[2:]))
        for name, x in drawn.items()
        if name != "state" and np.ndim(x) >= 3
    }
    return drawn | repeated | {"state": state, "seq_lens": lengths}


def _case(spec: RecurrentSpec, step: Step) -> Case:
    if isinstance(spec, GatedDeltaRuleSpec):
        return delta_case(spec, step)
    if isinstance(spec, Mamba2Spec):
        return mamba_case(spec, step)
    assert isinstance(spec, RwkvSpec)
    return rwkv_case(spec, step)
