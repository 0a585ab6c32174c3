"""Attention for one sequence in float64, stated as plainly as possible."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xqajit.ops.variant.reference import vary


def positions_of(length: int, count: int, sees: np.ndarray | None = None) -> np.ndarray:
    """Gives the positions of a sequence's last `count` tokens. `sees` says which of them each one sees."""
    return length - count + (np.arange(count) if sees is None else sees.sum(1) - 1)


def causal_visibility(
    length: int,
    count: int,
    sees: np.ndarray | None = None,
    window: int | None = None,
    chunk: int | None = None,
    lookahead: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Gives two [count, length] arrays: which keys each query sees, and each key's position less the query's."""
    query_at = positions_of(length, count, sees)[:, None]
    key_at = np.arange(length)
    visible = key_at <= query_at
    if sees is not None:
        key_at[length - count :], visible[:, : length - count], visible[:, length - count :] = (
            query_at[:, 0],
            True,
            sees,
        )
    if lookahead:
        visible |= key_at - query_at <= min(lookahead, length + count)
    if window:
        visible &= key_at > query_at - window
    if chunk:
        visible &= key_at // chunk == query_at // chunk
    return visible, key_at - query_at


def sink_logits(sinks: np.ndarray) -> np.ndarray:
    """+inf counts as float32's largest value, since a log-sum-exp of +inf marks an empty row."""
    return np.minimum(sinks.astype(np.float64), np.finfo(np.float32).max)


def attend(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    scale: float,
    bias: np.ndarray | float = 0.0,
    softcap: float | None = None,
    sinks: np.ndarray | None = None,
    edit: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The output and the log-sum-exp of q [S, Hq, D] over k and v [L, Hkv, ·].

    `bias` broadcasts to [Hq, S, L] and is −inf where a key is hidden. A key that no query sees may hold anything.
    `edit` gets the logits of the keys that some query sees, and those keys' indices, and gives new ones.
    """
    count, heads, _ = q.shape
    bias = np.broadcast_to(bias, (heads, count, len(k))).astype(np.float64)
    seen = (bias != -np.inf).any((0, 1))
    k, v = (np.repeat(x[seen].astype(np.float64), heads // x.shape[1], 1).swapaxes(0, 1) for x in (k, v))
    logits = q.astype(np.float64).swapaxes(0, 1) @ k.swapaxes(1, 2) * scale
    if softcap:
        logits = softcap * np.tanh(logits / softcap)
    sink = np.full(heads, -np.inf) if sinks is None else sink_logits(sinks)
    logits += bias[..., seen]
    if edit:
        logits = np.where(bias[..., seen] == -np.inf, -np.inf, edit(logits, np.flatnonzero(seen)))
    logits = np.concatenate([logits, np.broadcast_to(sink[:, None, None], (heads, count, 1))], -1)
    maximum = np.nan_to_num(logits.max(-1, keepdims=True), neginf=0.0)
    weights = np.exp(logits - maximum)
    total = weights.sum(-1, keepdims=True)
    with np.errstate(divide="ignore"):
        lse = (maximum + np.log(total))[..., 0]
    return (weights[..., :-1] @ v / np.where(total == 0, 1, total)).swapaxes(0, 1), lse.T


def hide(visible: np.ndarray) -> np.ndarray:
    return np.where(visible, 0.0, -np.inf)


def edit_by(
    options: Callable[[str], Any], sequence: int, query_at: np.ndarray, key_at: np.ndarray
) -> Callable[[np.ndarray, np.ndarray], np.ndarray] | None:
    """Gives the change of logits that `attend` takes, where the call's options have a variant."""

    def edit(logits: np.ndarray, keys: np.ndarray) -> np.ndarray:
        heads, arguments = np.arange(len(logits))[:, None, None], options("variant_args") or ()
        return vary(options("variant"), arguments, logits, sequence, heads, query_at[:, None], key_at[keys])

    return edit if options("variant") else None
