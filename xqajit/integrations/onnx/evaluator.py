"""`Attention` on our kernel, for `onnx.reference.ReferenceEvaluator(model, new_ops=OPS)`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from xqajit.errors import InputError
from xqajit.integrations.onnx.options import head_count, sdpa_options
from xqajit.jit.engine import Engine
from xqajit.ops.sdpa import sdpa


class Attention(OpRun):
    engine: Engine | None = None

    def _run(  # type: ignore[override]
        self,
        q: np.ndarray,
        k: np.ndarray,
        v: np.ndarray,
        mask: np.ndarray | None = None,
        past_key: np.ndarray | None = None,
        past_value: np.ndarray | None = None,
        nonpad_kv_seqlen: np.ndarray | None = None,
        **attributes: Any,
    ) -> tuple[np.ndarray, ...]:
        options = sdpa_options(attributes, wants_scores=any(self.output[3:]))
        is_packed = q.ndim == 3
        q, k, v = _heads(q, attributes, "q_num_heads"), *(_heads(x, attributes, "kv_num_heads") for x in (k, v))
        if (past_key is None) != (past_value is None):
            raise InputError("Attention has only one of past_key and past_value")
        if past_key is not None and nonpad_kv_seqlen is not None:
            raise InputError("Attention has both past_key and nonpad_kv_seqlen, which ONNX forbids")
        has_past = past_key is not None and past_key.size > 0
        if options["causal"]:
            if has_past and k.shape[2] != q.shape[2]:
                raise InputError(
                    f"xqajit cannot run Attention with is_causal and past_key for {q.shape[2]} queries beside "
                    f"{k.shape[2]} new keys; their numbers must agree"
                )
            options["causal"] = "bottom_right" if has_past or nonpad_kv_seqlen is not None else "top_left"
        if past_key is not None and past_value is not None:
            k, v = np.concatenate([past_key, k], axis=2), np.concatenate([past_value, v], axis=2)
        if mask is not None and mask.ndim and (missing := k.shape[2] - mask.shape[-1]) > 0:
            hidden = 0 if mask.dtype.kind in "biu" else -np.inf  # sdpa refuses integers
            mask = np.concatenate([mask, np.full((*mask.shape[:-1], missing), hidden, mask.dtype)], axis=-1)

        # The evaluator's transpositions are views, and the kernel wants each row in one piece.
        q, k, v = map(np.ascontiguousarray, (q, k, v))
        mask = None if mask is None else np.ascontiguousarray(mask)
        attend: Callable[..., np.ndarray] = partial(sdpa, **options, engine=self.engine)
        y = attend(q, k, v, mask) if nonpad_kv_seqlen is None else _unpadded(attend, q, k, v, mask, nonpad_kv_seqlen)
        if is_packed:
            y = y.swapaxes(1, 2).reshape(y.shape[0], y.shape[2], y.shape[1] * y.shape[3])
        return (y, k, v)[: len(self.output)]


def _unpadded(
    attend: Callable[..., np.ndarray],
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: np.ndarray | None,
    counts: np.ndarray,
) -> np.ndarray:
    """Attends over each sequence's first keys alone.

    The last of them is its last query's, and the padding is never read.
    """
    batch, keys = len(q), k.shape[2]
    if counts.dtype.kind not in "iu" or counts.shape != (batch,) or np.any((counts < 0) | (counts > keys)):
        raise InputError(f"nonpad_kv_seqlen={counts.tolist()} must be {batch} integers from 0 to the {keys} keys")
    has_batch = mask is not None and mask.ndim == 4 and len(mask) != 1
    if {len(k), len(v), len(mask) if mask is not None and has_batch else batch} != {batch}:
        raise InputError(f"Attention's K, V and mask must have Q's batch of {batch}")
    y = np.empty((*q.shape[:3], v.shape[3]), q.dtype)
    for index, count in enumerate(counts):
        one = slice(index, index + 1)
        own = mask if mask is None or not mask.ndim else (mask[one] if has_batch else mask)[..., :count]
        attend(q[one], k[one, :, :count], v[one, :, :count], own, out=y[one])
    return y


def _heads(x: np.ndarray, attributes: dict[str, Any], name: str) -> np.ndarray:
    if x.ndim == 4:
        return x
    if x.ndim != 3:
        raise InputError(f"Attention has an input of shape {list(x.shape)}; it must have 3 or 4 axes")
    count = head_count(attributes, name, x.shape[2])
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def ops_for(engine: Engine) -> list[type[OpRun]]:
    """Returns the operators of `OPS` for another engine than the process's default one."""
    return [type("Attention", (Attention,), {"engine": engine})]


OPS: list[type[OpRun]] = [Attention]
