"""Decode context parallelism for XQAJIT. Each rank of a group caches every n-th run of a sequence's tokens."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from xqajit.integrations.serving.calls import Arguments, LayerCall
from xqajit.jit.engine import Engine
from xqajit.ops.decode import decode_attention
from xqajit.ops.merge import merge_states

if TYPE_CHECKING:
    from xqajit.integrations.vllm.layer import Step


def _merge(new: Tensor, cached: Tensor, new_lse: Tensor, cached_lse: Tensor, **others: Any) -> Any:
    return merge_states([new, cached], [new_lse, cached_lse], **others)


class ShardedAttention:
    """Every rank attends to its own keys with the heads of all ranks, and `combine` gives each its heads' result.

    A decode's token is already in some rank's cache. Several new tokens must not see the later ones, so their step's
    lengths leave them out, and they attend to each other apart.
    """

    def __init__(
        self,
        engine: Engine,
        cache: Callable[..., Arguments],
        logits: Arguments,
        gather: Callable[[Tensor], Tensor],
        combine: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    ) -> None:
        self._gather, self._combine, options = gather, combine, logits | {"return_lse": True}
        self._cached = LayerCall(engine, decode_attention, lambda *own: cache(*own) | options | {"causal": False})
        self._new = {
            causal: LayerCall(engine, decode_attention, partial(dict, options, causal=causal))
            for causal in (False, True)
        }
        self._merge = LayerCall(engine, _merge, dict)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, stored: Sequence[Tensor], step: "Step", out: Tensor) -> Tensor:
        cached, cached_lse = self._combine(*self._cached({"q": self._gather(q)}, stored, step.sharing))
        if step.max_query_len == 1:
            return out.copy_(cached)
        _, new_lse = self._new[step.causal]({"q": q, "k_cache": k, "v_cache": v, "out": out}, (), step.packed)
        self._merge({"new": out, "cached": cached, "new_lse": new_lse, "cached_lse": cached_lse, "out": out})
        return out
