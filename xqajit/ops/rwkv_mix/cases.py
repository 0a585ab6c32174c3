from collections.abc import Iterator
from typing import Any

import numpy as np

from xqajit.ops.cases import TOLERANCE, Case, relative_error
from xqajit.ops.recurrent.batch import MOST_UNSURVEYED
from xqajit.ops.rwkv_mix import reference
from xqajit.ops.rwkv_mix.spec import RwkvDecaySpec, RwkvGateSpec, RwkvShiftSpec
from xqajit.ops.samples import normal


def shift_cases(spec: RwkvShiftSpec) -> Iterator[Case]:
    yield _shift_case("five mixes", spec.dtype, 5, 64, aligned=True)
    yield _shift_case("an odd width, unaligned", spec.dtype, 2, 21, aligned=False)
    yield _shift_case("a large batch", spec.dtype, 1, 64, aligned=True, idle=MOST_UNSURVEYED)


def decay_cases(spec: RwkvDecaySpec) -> Iterator[Case]:
    yield _decay_case("grouped heads", spec.dtype, forget_keys=False, aligned=True)
    yield _decay_case("forgotten keys, unaligned", spec.dtype, forget_keys=True, aligned=False)


def gate_cases(spec: RwkvGateSpec) -> Iterator[Case]:
    for activation in reference.ACTIVATIONS:
        yield _gate_case(f"{activation} alone", spec.dtype, activation, 40)
    yield _gate_case("a norm over groups of 48", spec.dtype, "silu", 96, group_size=48)
    yield _gate_case("a norm over groups of 7, unaligned", spec.dtype, "sigmoid", 21, group_size=7, aligned=False)


def _shift_case(name: str, dtype: str, mixes: int, size: int, aligned: bool, idle: int = 1) -> Case:
    """Sequences of 3, 0 and 1 tokens, one whose slot is outside the pool, one whose slot is taken, and padding."""
    offsets, slots = np.array([0, 3, *[3] * idle, 4, 5, 6], np.int32), np.array([2, *[0] * idle, 0, 3, 2])
    rng, shapes = np.random.default_rng(0), [(7, size), (3, size), (mixes, size), (mixes, 7, size)]
    x, state, lerps, extra = (normal(rng, shape, dtype, aligned=aligned) for shape in shapes)
    x[6] = extra[:, 6] = np.nan
    whole, want, want_state = lerps[:, None] + extra.astype(np.float64), np.zeros(extra.shape), state.astype(np.float64)
    for rows, slot in (slice(0, 3), 2), (slice(3, 4), 0):
        want[:, rows], want_state[slot] = reference.shift(x[rows], state[slot], whole[:, rows]), x[rows][-1]
    want[:, 4:6] = np.nan
    return Case(
        name,
        {"x": x, "state": state, "lerps": list(lerps), "extra": extra, "offsets": offsets, "state_slots": slots},
        lambda out, after: max(relative_error(out, want), relative_error(after["state"], want_state)),
        TOLERANCE[dtype],
        x.nbytes + lerps.nbytes + 2 * extra.nbytes,
    )


def _decay_case(name: str, dtype: str, forget_keys: bool, aligned: bool) -> Case:
    rng, sizes = np.random.default_rng(0), {"r": 64, "k": 32, "v": 32, "w": 64}
    inputs = {name: normal(rng, (3, size), dtype, aligned=aligned) for name, size in sizes.items()}
    biases = [normal(rng, (size,), dtype, aligned=aligned) for size in sizes.values()]
    r, k, v, w = (x.astype(np.float64) + bias for x, bias in zip(inputs.values(), biases, strict=True))
    w = reference.decay(w)
    if forget_keys:
        k, v = (x.reshape(3, 2, 16).repeat(2, axis=1).reshape(w.shape) for x in (k, v))
        k = k * (1 - w)
    return Case(
        name,
        {**inputs, "biases": biases, "head_size": 16, "forget_keys": forget_keys},
        lambda result, _: max(map(relative_error, result, (r, k, v, w))),
        TOLERANCE[dtype],
        2 * sum(x.nbytes for x in inputs.values()),
    )


def _gate_case(name: str, dtype: str, activation: str, size: int, group_size: int = 0, aligned: bool = True) -> Case:
    rng = np.random.default_rng(0)
    x, y, (weight, bias) = (normal(rng, (rows, size), dtype, aligned=aligned) for rows in (3, 3, 2))
    x[0, :3] = np.nan, 200, -200
    arguments: dict[str, Any] = {"x": x, "activation": activation}
    want = reference.ACTIVATIONS[activation](x.astype(np.float64))
    if group_size:
        arguments |= {"y": y, "norm": (weight, bias, group_size, 1e-3)}
        want *= reference.group_norm(y, *arguments["norm"])
    return Case(
        name,
        arguments,
        lambda out, _: max(map(relative_error, out, want)),
        TOLERANCE[dtype],
        x.nbytes * (3 if group_size else 2),
    )
