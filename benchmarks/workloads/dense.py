"""Causal SDPA on dense arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch

import xqajit
from benchmarks.peers import torch_sdpa
from benchmarks.workloads.base import Inputs, Run, Workload, attend, describe_lengths, normal, unwritten, worst_error


@dataclass(frozen=True)
class Sdpa(Workload):
    batch: int
    length: int
    heads: tuple[int, int] = (32, 8)
    head_size: int = 128

    def small(self) -> Self:
        return replace(self, batch=1, length=40, heads=(self.heads[0] // self.heads[1], 1))

    def halved(self) -> Self:
        return replace(self, batch=self.batch // 2) if self.batch > 1 else replace(self, length=self.length // 2)

    @property
    def size(self) -> str:
        return describe_lengths([self.length] * self.batch)

    @property
    def bytes_moved(self) -> int:
        return 4 * self.batch * self.length * sum(self.heads) * self.head_size

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.length * (self.length + 1) * self.heads[0] * self.head_size

    def inputs(self) -> Inputs:
        counts = {"q": self.heads[0], "k": self.heads[1], "v": self.heads[1]}
        return {name: normal(self.batch, heads, self.length, self.head_size) for name, heads in counts.items()}

    def error(self, inputs: Inputs, out: torch.Tensor) -> float:
        def expected(index: int) -> torch.Tensor:
            q, k, v = (inputs[name][index].transpose(0, 1) for name in "qkv")
            return attend(q, k, v, self.head_size**-0.5).transpose(0, 1)

        return worst_error(out, [0, self.batch - 1], expected)

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        return partial(xqajit.sdpa, **inputs, causal=True, out=unwritten(inputs["q"]), engine=engine)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        def peer(backend: Any, inputs: Inputs) -> Run:
            return torch_sdpa.causal(backend, **inputs)

        return {name: partial(peer, backend) for name, backend in torch_sdpa.BACKENDS.items()}
