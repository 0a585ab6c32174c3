from collections.abc import Iterator

import numpy as np

from xqajit.ops.cases import Case
from xqajit.ops.mamba2 import reference
from xqajit.ops.mamba2.spec import Mamba2Spec
from xqajit.ops.recurrent.cases import Step, recurrence_case, steps
from xqajit.ops.samples import normal


def cases(spec: Mamba2Spec) -> Iterator[Case]:
    return (case(spec, step) for step in steps())


def case(spec: Mamba2Spec, step: Step) -> Case:
    rng, rows, heads = np.random.default_rng(step.seed), step.rows, step.heads
    b, c = (normal(rng, (rows, step.shared_heads, spec.state_size), spec.dtype, aligned=step.aligned) for _ in "bc")
    x = normal(rng, (rows, heads, spec.head_size), spec.dtype, aligned=step.aligned)
    drawn = {"a": -rng.uniform(0.02, 0.5, heads)}
    if step.raw_gates:
        drawn |= {"d": rng.standard_normal(heads), "dt_bias": rng.standard_normal(heads)}
    parameters = {name: step.gates(values, spec.dtype) for name, values in drawn.items()}
    tokens = {"x": x, "dt": step.gates(rng.normal(-2, 1, (rows, heads)), spec.dtype), "b": b, "c": c}
    state = step.state(rng, (heads, spec.head_size, spec.state_size))
    return recurrence_case(
        step,
        tokens,
        parameters | {"state": state},
        x.shape,
        lambda own, start: reference.mamba2(**own | parameters, state=start),
    )
