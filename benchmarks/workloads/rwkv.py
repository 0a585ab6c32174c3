"""RWKV6's recurrence."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch

import xqajit
from benchmarks.peers import fla
from benchmarks.workloads.base import Inputs, Run, Workload, describe_lengths, normal, worst_error


@dataclass(frozen=True)
class Wkv6(Workload):
    batch: int
    length: int
    heads: int = 32
    head_size: int = 64

    def small(self) -> Self:
        return replace(self, batch=2, length=min(self.length, 9), heads=2)

    def halved(self) -> Self:
        return replace(self, length=self.length // 2) if self.length > 1 else replace(self, batch=self.batch // 2)

    @property
    def size(self) -> str:
        return describe_lengths([self.length] * self.batch)

    @property
    def bytes_moved(self) -> int:
        per_token, state = 4 * 2 + 4, 2 * 4 * self.head_size  # r, k, v, y and w; the state in and out
        return self.batch * self.heads * self.head_size * (self.length * per_token + state)

    def inputs(self) -> Inputs:
        shape = self.batch, self.length, self.heads, self.head_size
        return {name: normal(*shape) for name in "rkv"} | {
            "w": (-(torch.randn(shape) - 2).exp()).exp(),
            "u": normal(self.heads, self.head_size),
            "state": torch.randn(self.batch, self.heads, self.head_size, self.head_size),
        }

    def error(self, inputs: Inputs, out: torch.Tensor) -> float:
        def expected(sequence: int) -> torch.Tensor:
            state, bonus, results = inputs["state"][sequence].double(), inputs["u"].double()[..., None], []
            for r, k, v, w in zip(*(inputs[name][sequence].double() for name in "rkvw"), strict=True):
                update = k[..., None] * v[:, None]
                results.append((r[..., None] * (state + bonus * update)).sum(1))
                state = w[..., None] * state + update
            return torch.stack(results)

        return worst_error(out, [0, self.batch - 1], expected)

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        return partial(xqajit.wkv6, **inputs | {"state": inputs["state"].clone()}, engine=engine)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        kernels = {"fla recurrent": "fused_recurrent_rwkv6"} | (
            {"fla chunked": "chunk_rwkv6"} if self.length > 1 else {}
        )
        return {name: partial(fla.rwkv6, kernel) for name, kernel in kernels.items()}
