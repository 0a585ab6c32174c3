"""One layer's attention, in the terms of the calls that compute it."""

from dataclasses import dataclass, field, replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from xqajit.errors import SpecError
from xqajit.models.recurrence import Recurrence
from xqajit.ops.rope import Rope


@dataclass(frozen=True)
class QueryScale:
    """Multiplies the query at position p by 1 + strength · ln(1 + (p + offset) // period)."""

    strength: float
    period: int
    offset: int = 0

    def __call__(self, positions: ArrayLike) -> np.ndarray:
        return 1 + self.strength * np.log1p((np.asarray(positions) + self.offset) // self.period)


@dataclass(frozen=True)
class PowerQueryScale(QueryScale):
    """Multiplies the query at position p by (1 + (p + offset) / period) ** strength."""

    def __call__(self, positions: ArrayLike) -> np.ndarray:
        return (1 + (np.asarray(positions) + self.offset) / self.period) ** self.strength


@dataclass(frozen=True)
class Indexer:
    """Scores the tokens that a sparse layer selects from. Every rank has all its heads."""

    num_heads: int
    head_size: int
    rope: Rope
    rope_start: int = 0  # the first element of a head that is rotated


@dataclass(frozen=True)
class Layer:
    """The shapes and the arguments of one layer's attention call. `Model.layers` has one for each layer."""

    kind: str  # "gqa", "mla", "rwkv6" or "external"
    num_q_heads: int
    num_kv_heads: int
    head_size: int
    scale: float | None = None
    window: int | None = None
    chunk: int | None = None
    softcap: float | None = None
    sinks: bool = False
    rope: Rope | None = None
    alibi_slopes: tuple[float, ...] | None = field(default=None, repr=False)

    # What the model does between its projections and the call. No kernel does these.
    qk_norm: bool = False
    clip_qkv: float | None = None
    query_scale: QueryScale | None = None

    v_size: int | None = None  # MLA's latent, or values of another size than their keys
    expanded_sizes: tuple[int, int] | None = None  # MLA: a head's key and value sizes once the latent is expanded

    top_k: int | None = None  # the tokens that a sparse layer selects
    indexer: Indexer | None = None  # a sparse layer without one takes the last selection that was made
    kv_source: int | None = None  # the earlier layer whose cache this one reads, writing none
    causal: bool = True  # otherwise the new tokens of a step see each other, as in a draft by blocks
    image_spans: bool = False  # the tokens of an image see each other
    recurrence: Recurrence | None = None  # in place of attention, or in Falcon-H1 beside it

    def shard(self, tp: int, rank: int = 0) -> "Layer":
        """Returns the layer that one of `tp` tensor-parallel ranks computes.

        KV heads are repeated where there are fewer than ranks.
        """
        layer = self if self.kind == "external" else self._shard_attention(tp, rank)
        if not self.recurrence:
            return layer
        if not isinstance(tp, Integral) or isinstance(tp, bool) or tp < 1:
            raise SpecError(f"tp={tp!r} must be a positive integer")
        return replace(layer, recurrence=self.recurrence.shard(tp))

    def _shard_attention(self, tp: int, rank: int) -> "Layer":
        ranks = [count for count in range(1, self.num_q_heads + 1) if self._splits_into(count)]
        if not isinstance(tp, Integral) or isinstance(tp, bool) or tp not in ranks:
            raise SpecError(
                f"tp={tp!r} cannot split {self.num_q_heads} query heads and {self.num_kv_heads} KV heads; "
                f"use one of {', '.join(map(str, ranks))}"
            )
        if not isinstance(rank, Integral) or not 0 <= rank < tp:
            raise SpecError(f"rank={rank!r} must be an integer from 0 to {tp - 1}")
        heads = self.num_q_heads // tp
        slopes = self.alibi_slopes and self.alibi_slopes[rank * heads : (rank + 1) * heads]
        return replace(self, num_q_heads=heads, num_kv_heads=max(1, self.num_kv_heads // tp), alibi_slopes=slopes)

    def _splits_into(self, ranks: int) -> bool:
        return self.num_q_heads % ranks == 0 and (self.num_kv_heads % ranks == 0 or ranks % self.num_kv_heads == 0)
