from collections.abc import Iterator
from typing import Any

import numpy as np

from xqajit.ops.cases import Case
from xqajit.ops.delta_rule import reference
from xqajit.ops.delta_rule.spec import GatedDeltaRuleSpec
from xqajit.ops.recurrent.cases import Step, recurrence_case, steps
from xqajit.ops.samples import normal


def cases(spec: GatedDeltaRuleSpec) -> Iterator[Case]:
    return (case(spec, step) for step in steps())


def case(spec: GatedDeltaRuleSpec, step: Step) -> Case:
    rng, rows, heads, shape = np.random.default_rng(step.seed), step.rows, step.heads, spec.shape()
    q, k = (normal(rng, (rows, step.shared_heads, shape.key_size), spec.dtype, aligned=step.aligned) for _ in "qk")
    v = normal(rng, (rows, heads, shape.value_size), spec.dtype, aligned=step.aligned)
    gate_shape = (heads, shape.key_size) if spec.by_channel else (heads,)
    g, beta = rng.standard_normal((rows, *gate_shape)), rng.standard_normal((rows, heads))
    options: dict[str, Any]
    if step.raw_gates:
        a_log, dt_bias = rng.normal(-1, 1, heads), rng.normal(-2, 1, gate_shape)
        options = {"a_log": step.gates(a_log, spec.dtype), "dt_bias": step.gates(dt_bias, spec.dtype)}
        options |= {"normalize": True} | ({} if step.aligned else {"lower_bound": -5.0, "beta_scale": 1.5})
    else:  # long keys need a small beta, or the state diverges
        g, beta, options = -np.exp(1.5 * g - 4), rng.random(beta.shape) / shape.key_size, {"scale": 0.3}
    tokens = {"q": q, "k": k, "v": v, "g": step.gates(g, spec.dtype), "beta": step.gates(beta, spec.dtype)}
    state = step.state(rng, (heads, shape.key_size, shape.value_size))
    return recurrence_case(
        step,
        tokens,
        options | {"state": state},
        v.shape,
        lambda own, start: reference.gated_delta_rule(**own | options, state=start),
    )
