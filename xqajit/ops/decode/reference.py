"""decode_attention in float64, on NumPy arrays of valid data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xqajit.ops.attention.reference import attend, causal_visibility, edit_by, hide, positions_of, sink_logits
from xqajit.ops.attention.samples import held, locate, query_rows, unpack_mask
from xqajit.ops.rope.reference import rotate


class Reference:
    """Takes the function's arguments by name. New tokens are attended to as the caches hold them."""

    def __init__(self, **arguments: Any) -> None:
        self._get: Callable[..., Any] = arguments.get
        self._q, self._lens = arguments["q"], arguments["seq_lens"]
        self._starts, heads_first = arguments.get("kv_offsets"), arguments.get("kv_layout") == "HND"
        paged = {side: held(arguments, side)[... if self._starts is None else None] for side in "kv"}
        self.caches = {side: cache.swapaxes(1, 1 + heads_first) for side, cache in paged.items()}
        if self._lens is None and self._starts is not None:
            self._lens = np.diff(self._starts)

    def results(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the output as stored, before rounding, and the log-sum-exp."""
        out, lse = np.zeros((*self._q.shape[:-1], self.caches["v"].shape[-1])), np.full(self._q.shape[:-1], -np.inf)
        if self._get("sinks") is not None:
            lse[...] = sink_logits(self._get("sinks"))
        for sequence in np.flatnonzero(self._lens).tolist():
            rows = self._rows(sequence)
            if len(self._q[rows]):
                out[rows], lse[rows] = self._attend(sequence)
        return out / self._scale("out_scale"), lse

    def new_tokens(self, side: str, sequence: int) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """Returns where a sequence's new keys or values go, and what is stored there, before rounding."""
        new = self._get(f"{side}_new")[self._rows(sequence)]
        tokens = np.arange(self._lens[sequence] - len(new), self._lens[sequence])
        real = self._rotated(new, sequence) if side == "k" else new.astype(np.float64)
        return self._locate(sequence, tokens), real / self._scale(f"{side}_scale", sequence)

    def _attend(self, sequence: int) -> tuple[np.ndarray, np.ndarray]:
        get, length = self._get, self._lens[sequence]
        q = self._rotated(self._q[self._rows(sequence)], sequence)
        bias: Any = 0.0
        if get("causal", True):
            visible, distance = causal_visibility(
                length, len(q), self._sees(sequence), get("window"), get("chunk"), get("lookahead")
            )
            bias = hide(visible)
            if (slopes := get("alibi_slopes")) is not None:
                bias = bias + np.broadcast_to(slopes, (len(self._lens), q.shape[1]))[sequence, :, None, None] * (
                    -abs(distance) if get("lookahead") else distance
                )
        at = self._locate(self._sources(sequence), np.arange(length))
        k, v = (self.caches[side][at].astype(np.float64) * self._scale(f"{side}_scale", sequence) for side in "kv")
        query_at, key_at = positions_of(length, len(q), self._sees(sequence)), np.arange(length)
        if self._sees(sequence) is not None:
            key_at[-len(q) :] = query_at
        edit = edit_by(get, sequence, query_at, key_at)
        scale = get("scale", q.shape[-1] ** -0.5) * self._scale("q_scale").item()
        return attend(q, k, v, scale, bias, get("softcap"), get("sinks"), edit)

    def _sources(self, sequence: int) -> int | np.ndarray:
        """Returns the sequence that holds each token."""
        if self._get("beam_indices") is None:
            return sequence
        width = self._get("beam_indices").shape[1]
        request, beam = divmod(sequence, width)
        beams = self._get("beam_indices")[request, beam, : self._lens[sequence]].clip(0, width - 1)
        if self._get("prompt_lens") is not None:
            beams[: self._get("prompt_lens")[request]] = 0
        if self._get("k_new") is not None:
            beams[-1] = beam
        return request * width + beams

    def _rotated(self, x: np.ndarray, sequence: int) -> np.ndarray:
        rope = self._get("rope")
        x = x.astype(np.float64)
        if rope is None:
            return x
        positions = positions_of(self._lens[sequence], len(x), self._sees(sequence))
        if (given := self._get("positions")) is not None:
            axes = [slice(None)] * (given.ndim - (self._q.ndim - 2))
            positions = given[(*axes, *self._rows(sequence))]
        return rotate(x, positions, rope)

    def _sees(self, sequence: int) -> np.ndarray | None:
        if self._get("draft_mask") is None:
            return None
        words = self._get("draft_mask")[self._rows(sequence)]
        return unpack_mask(words, len(words))

    def _rows(self, sequence: int) -> tuple[slice | int, ...]:
        return query_rows(self._q.shape, self._get("q_offsets"), sequence)

    def _locate(self, sequence: int | np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._starts is not None:
            return np.zeros_like(tokens), self._starts[sequence] + tokens
        return locate(self._get("page_table"), self.caches["k"].shape[1], sequence, tokens)

    def _scale(self, name: str, sequence: int = 0) -> np.ndarray:
        scale = np.asarray(self._get(name, 1.0), np.float64)
        return np.reshape(scale[sequence] if scale.ndim == 2 else scale, (-1, 1))
