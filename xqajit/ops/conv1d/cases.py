from collections.abc import Iterator
from typing import Any

import numpy as np

from xqajit.ops.cases import Case
from xqajit.ops.conv1d import reference
from xqajit.ops.conv1d.spec import CausalConv1dSpec
from xqajit.ops.recurrent.cases import Step, finished_case, steps
from xqajit.ops.recurrent.reference import live_sequences
from xqajit.ops.samples import normal


def cases(spec: CausalConv1dSpec) -> Iterator[Case]:
    return (case(spec, step) for step in steps())


def case(spec: CausalConv1dSpec, step: Step, most_drafts: int = 3) -> Case:
    rng, channels = np.random.default_rng(step.seed), 264 * step.heads - (not step.aligned)
    x = normal(rng, (step.rows, channels), spec.dtype, aligned=step.aligned)
    options: dict[str, Any] = {"weight": step.gates(rng.standard_normal((channels, spec.width)), spec.dtype)}
    options |= (
        {"bias": step.gates(rng.standard_normal(channels), spec.dtype)} if step.raw_gates else {"activation": None}
    )
    state = step.state(rng, (spec.width - 2 + most_drafts, channels))
    want_y, want_state = np.zeros(x.shape), state.astype(np.float64)
    for live in live_sequences(want_y, len(state), step.arguments(), most_drafts):
        start = np.zeros(state.shape[1:]) if live.read is None else state[live.read]
        want_y[live.rows], kept = reference.causal_conv1d(x[live.rows], state=start, accepted=live.accepted, **options)
        want_state[live.written[0], : len(kept)] = kept
    return finished_case(step, {"x": x}, options | {"state": state}, want_y, want_state)
