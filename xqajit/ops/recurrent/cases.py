"""The batches that every op with a state is tried on."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xqajit import dtypes
from xqajit.ops.cases import TOLERANCE, Case, relative_error
from xqajit.ops.recurrent.batch import MOST_UNSURVEYED
from xqajit.ops.recurrent.reference import live_sequences
from xqajit.ops.samples import normal, padded

_PADDING_ROWS = 2


def recurrent_error(got: np.ndarray, want: np.ndarray) -> float:
    """A row is small wherever q·k happens to be, but its error is not. So none counts as less than half a usual one."""
    return relative_error(got, want, smallest_row=0.5)


@dataclass(frozen=True)
class Step:
    """One call. Without batch arguments its tokens are `[B, T]`, and otherwise packed, with padding behind them."""

    name: str
    counts: Sequence[int]
    batch: Mapping[str, Any] = field(default_factory=dict)
    pool: int | None = None  # by default a slot for each sequence
    heads: int = 2
    shared_heads: int = 1
    aligned: bool = True
    half_gates: bool = False  # gates and parameters have the tokens' type, and otherwise float32
    raw_gates: bool = False
    state_dtype: str = "float32"
    transposed: bool = False  # the state's last axis but one is the contiguous one
    seed: int = 0

    @property
    def rows(self) -> int:
        return sum(self.counts) + _PADDING_ROWS * bool(self.batch)

    def arguments(self) -> dict[str, Any]:
        listed = {name: np.array(x, np.int32) if isinstance(x, list) else x for name, x in self.batch.items()}
        return {"offsets": np.cumsum([0, *self.counts], dtype=np.int32)} | listed

    def gates(self, values: np.ndarray, dtype: str) -> np.ndarray:
        return padded(values.astype(dtypes.NUMPY[dtype if self.half_gates else "float32"]), aligned=self.aligned)

    def state(self, rng: np.random.Generator, row: Sequence[int]) -> np.ndarray:
        *leading, rows, columns = self.pool or len(self.counts), *row
        if self.transposed:
            return normal(rng, (*leading, columns, rows), self.state_dtype, aligned=self.aligned).swapaxes(-1, -2)
        return normal(rng, (*leading, rows, columns), self.state_dtype, aligned=self.aligned)


def steps() -> Iterator[Step]:
    yield Step("decode", [1, 1], shared_heads=2, half_gates=True)
    yield Step("a short prefill, unaligned", [5], aligned=False, raw_gates=True)
    served = {
        "state_slots": [[1, 0], [2, 0], [0, 0], [4, 5], [0, 0], [6, 9], [3, 3]],
        "seq_lens": [9, 17, 0, 30, 5, 99, 80],
        "accepted": [0, 7, 0, 2, 0, 0, 0],
        "null_slot": 0,
    }
    counts = [1, 17, 0, 2, 1, 0, 67]
    yield Step("a server's step", counts, served, raw_gates=True, state_dtype="bfloat16", transposed=True)
    bad = {"state_slots": [[1, 0], [1, 0], [9, 0], [2, 2], [3, 0], [4, 0]], "accepted": [0, 0, 0, 1, -1, 0]}
    yield Step("bad slots and counts", [1, 16, 1, 2, 1, 17], bad | {"max_q_len": 16}, heads=1)
    yield Step("a prefill of several chunks", [200], heads=1, half_gates=True)


def large_step() -> Step:
    idle = MOST_UNSURVEYED
    return Step("a large batch", [2, *[0] * idle, 16, 1], {"state_slots": [1, *[0] * idle, 0, 1]}, pool=2, heads=1)


# Takes one sequence's token arrays and its state, and gives its output and the state after each token.
Reference = Callable[[dict[str, Any], np.ndarray], tuple[np.ndarray, np.ndarray]]


def recurrence_case(
    step: Step, tokens: dict[str, np.ndarray], others: dict[str, Any], y_shape: Sequence[int], reference: Reference
) -> Case:
    """`tokens` are the packed arrays, and `others` the remaining arguments, with the state."""
    state = others["state"]
    want_y, want_state = np.zeros(y_shape), state.astype(np.float64)
    for live in live_sequences(want_y, len(state), step.arguments()):
        start = np.zeros(state.shape[1:]) if live.read is None else state[live.read]
        want_y[live.rows], states = reference({name: x[live.rows] for name, x in tokens.items()}, start)
        want_state[live.written] = states[-len(live.written) :]
    return finished_case(step, tokens, others, want_y, want_state)


def finished_case(
    step: Step, tokens: dict[str, np.ndarray], others: dict[str, Any], want_y: np.ndarray, want_state: np.ndarray
) -> Case:
    state, dtype = others["state"], next(iter(tokens.values())).dtype
    tolerance, untouched = TOLERANCE[dtypes.name_of(dtype)], want_state == state.astype(np.float64)
    for x in tokens.values():
        x[sum(step.counts) :] = np.nan

    def error(y: np.ndarray, after: dict[str, Any]) -> float:
        got = after["state"].astype(np.float64)
        state_error = recurrent_error(got, want_state)
        if state_error > max(tolerance, TOLERANCE[step.state_dtype]) or (got != want_state)[untouched].any():
            return math.inf
        return recurrent_error(y.reshape(want_y.shape), want_y)

    moved = sum(x.nbytes for x in tokens.values()) + want_y.size * dtype.itemsize
    moved += 2 * state.itemsize * int(np.count_nonzero(~untouched))
    if step.batch:
        return Case(step.name, tokens | others | step.arguments(), error, tolerance, moved)
    dense = {name: x.reshape(len(step.counts), -1, *x.shape[1:]) for name, x in tokens.items()}
    return Case(step.name, dense | others, error, tolerance, moved)
