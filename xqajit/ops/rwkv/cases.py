from collections.abc import Iterator
from typing import Any

import numpy as np

from xqajit.ops.cases import Case
from xqajit.ops.recurrent.cases import Step, recurrence_case, steps
from xqajit.ops.rwkv import reference
from xqajit.ops.rwkv.spec import RwkvSpec
from xqajit.ops.samples import normal


def cases(spec: RwkvSpec) -> Iterator[Case]:
    return (case(spec, step) for step in steps())


def case(spec: RwkvSpec, step: Step) -> Case:
    rng, size, counts = np.random.default_rng(step.seed), spec.head_size, (step.heads, *[step.shared_heads] * 2)
    r, k, v = (normal(rng, (step.rows, heads, size), spec.dtype, aligned=step.aligned) for heads in counts)
    w = step.gates(np.exp(-np.exp(rng.normal(-3, 2, r.shape))), spec.dtype)
    options: dict[str, Any] = {"scale": 0.3}
    if spec.kind == "wkv6":
        options = {"u": step.gates(rng.standard_normal(r.shape[1:]), spec.dtype)}
    return recurrence_case(
        step,
        {"r": r, "k": k, "v": v, "w": w},
        options | {"state": step.state(rng, (step.heads, size, size))},
        r.shape,
        lambda own, start: reference.rwkv(**own | options, state=start),
    )
