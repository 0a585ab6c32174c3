"""The recurrence and the rules of its batches, in float64 and one token after the other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


def softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, x)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-softplus(-x))


def recur(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    decay: np.ndarray,
    state: np.ndarray,
    beta: np.ndarray | None = None,
    bonus: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """One sequence's output, and its state `[H, K, V]` after each token. `decay` is `[T, H]` or `[T, H, K]`."""
    heads = len(state)
    q, k, v = (x.astype(np.float64).repeat(heads // x.shape[1], axis=1) for x in (q, k, v))
    decay, state = decay.astype(np.float64).reshape(len(v), heads, -1, 1), state.astype(np.float64)
    y, states = np.empty_like(v), np.empty((len(v), *state.shape))
    for token, new in enumerate(v):
        before, state = state, decay[token] * state
        if beta is not None:
            new = beta[token, :, None] * (new - np.einsum("hk,hkv->hv", k[token], state))
        update = k[token, :, :, None] * new[:, None]
        states[token] = state = state + update
        read = state if bonus is None else before + bonus.astype(np.float64)[:, :, None] * update
        y[token] = np.einsum("hk,hkv->hv", q[token], read)
    return y, states


@dataclass(frozen=True)
class Live:
    """A sequence that is neither padding nor bad."""

    rows: slice
    accepted: int  # 0 unless its tokens are drafts
    read: int | None  # the slot that it starts from; None is zeros
    written: list[int]


def live_sequences(
    y: np.ndarray, pool: int, batch: Mapping[str, Any], most_drafts: int | None = None
) -> Iterator[Live]:
    """For packed tokens with valid offsets. The rows of `y` that bad sequences have become NaN.

    With `most_drafts`, as for the convolution, all of a sequence's drafts share its first slot.
    """
    offsets, taken = batch["offsets"], set[int]()
    slots = np.reshape(batch.get("state_slots", range(len(offsets) - 1)), (len(offsets) - 1, -1)).tolist()
    for index, own in enumerate(slots):
        rows, count = slice(*offsets[index : index + 2]), int(offsets[index + 1] - offsets[index])
        length = batch["seq_lens"][index] if "seq_lens" in batch else count + 1
        if not count or not length or own[0] == batch.get("null_slot"):
            continue
        y[rows] = np.nan
        accepted = int(batch["accepted"][index]) if "accepted" in batch and length != count else 0
        fits = 0 < accepted <= (most_drafts or len(own)) >= count
        if length < count or count > batch.get("max_q_len", count) or (accepted and not fits):
            continue
        read, written = (own[accepted - 1], own[:count]) if accepted and not most_drafts else (own[0], own[:1])
        used = {read, *written}
        is_free = all(0 <= slot < pool and slot != batch.get("null_slot") for slot in used) and not used & taken
        taken |= used
        if is_free and len(set(written)) == len(written):
            yield Live(rows, accepted, None if length == count else read, written)
