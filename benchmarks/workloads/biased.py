"""Attention with a learned relative bias, as a variant."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import xqajit
from benchmarks.workloads.attention import Attention
from benchmarks.workloads.base import Inputs, Run, attend, worst_error
from xqajit.jit.spec import Spec

_FARTHEST = 127
_VARIANT = xqajit.Variant(score=lambda score, b, h, q, k, table: score + table[h, np.minimum(q - k, _FARTHEST)])


@dataclass(frozen=True)
class RelativeBias(Attention):
    suits_xqa = False

    @property
    def spec(self) -> Spec:
        return replace(super().spec, variant=_VARIANT, variant_args="float32[2]")  # type: ignore[call-arg]

    def inputs(self) -> Inputs:
        return super().inputs() | {"table": 2 * torch.randn(self.heads[0], _FARTHEST + 1)}

    def error(self, inputs: Inputs, out: torch.Tensor) -> float:
        def expected(sequence: int) -> torch.Tensor:
            q, k, v = self._sequence(inputs, sequence)
            return attend(q, k, v, self.head_size**-0.5, bias=inputs["table"])

        return worst_error(out.reshape(inputs["q"].shape), self.samples, expected)

    def arguments(self, inputs: Inputs) -> dict[str, Any]:
        arguments = super().arguments(inputs)
        table = arguments.pop("table")
        return arguments | {"variant": _VARIANT, "variant_args": (table,)}

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {"torch FlexAttention": self._flex}

    def _flex(self, inputs: Inputs) -> Run:
        """On a dense copy of the cache."""
        (q, k, v), table, before = self._dense_copy(inputs), inputs["table"], self.lengths[0] - self.queries

        def bias(score: Any, _b: Any, h: Any, row: Any, key: Any) -> Any:
            return score + table[h, (row + before - key).clamp(0, _FARTHEST)]

        def causal(_b: Any, _h: Any, row: Any, key: Any) -> Any:
            return key <= row + before

        mask = create_block_mask(causal, None, None, q.shape[2], k.shape[2], q.device) if self.queries > 1 else None
        flex: Any = torch.compile(flex_attention, dynamic=False) if q.is_cuda else flex_attention
        return lambda: flex(q, k, v, bias, mask, enable_gqa=True).transpose(1, 2)
