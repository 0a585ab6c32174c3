"""The arguments that dense and sparse MLA share."""

from dataclasses import dataclass

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.ops import checks
from xqajit.ops.attention import blocks
from xqajit.ops.attention.queries import Queries
from xqajit.ops.cache_formats import CacheFormat
from xqajit.runtime.params import Block
from xqajit.runtime.view import View, array


@dataclass(frozen=True)
class LatentQuery:
    head: View
    tail: View | None  # the rotated part, where it comes by itself

    @classmethod
    def of(cls, q: object) -> "LatentQuery":
        types = (*dtypes.QUERIES, "uint8")
        if not isinstance(q, tuple):
            return cls(array("q", q, types), None)
        if len(q) != 2:
            raise InputError(f"q has {len(q)} parts; it must be one array, or the pair of its latent and rotated parts")
        head = array("q[0]", q[0], types)
        tail = array("q[1]", q[1], [head.dtype], (*head.shape[:-1], "size"))
        if not head.ndim or head.shape[-1] % 8:
            raise InputError(f"q[0] has shape {list(head.shape)}; its last axis must be a multiple of 8")
        return cls(head, tail)

    @property
    def size(self) -> int:
        return self.head.shape[-1] + (self.tail.shape[-1] if self.tail else 0)

    @property
    def dtype(self) -> str:
        return checks.stored_type(self.head)

    def features(self, queries: Queries, stored: CacheFormat, q_scale: object, kv_scale: object) -> list[Block | None]:
        own, cached = checks.scale("q_scale", q_scale, self.dtype), checks.scale("kv_scale", kv_scale, stored.dtype)
        return [
            blocks.QueryTail(
                q_tail=self.tail, q_tail_strides=queries.strides(self.tail), q_head_end=self.head.shape[-1]
            ),
            blocks.QueryScale(q_scale=own) if self.dtype in dtypes.QUANTIZED else None,
            blocks.CacheScales(k_scale=cached, v_scale=cached, k_scale_step=0, v_scale_step=0)
            if stored.scaled
            else None,
        ]
