"""Ops that only stream through memory, whose mark is the device copy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch

import xqajit
from benchmarks.peers import flashinfer
from benchmarks.workloads.base import Inputs, Run, Workload, normal, relative_error, rotate, unwritten


@dataclass(frozen=True)
class Rotation(Workload):
    tokens: int
    heads: int = 32
    head_size: int = 128
    theta: float = 500000.0

    def small(self) -> Self:
        return replace(self, tokens=5)

    def halved(self) -> Self:
        return replace(self, tokens=self.tokens // 2)

    @property
    def size(self) -> str:
        return f"{self.tokens:,} tokens"

    @property
    def bytes_moved(self) -> int:
        return 4 * self.tokens * self.heads * self.head_size

    def inputs(self) -> Inputs:
        positions = torch.randint(128 * 1024, (self.tokens,), dtype=torch.int32)
        return {"x": normal(self.tokens, self.heads, self.head_size), "positions": positions}

    def error(self, inputs: Inputs, out: torch.Tensor) -> float:
        return relative_error(out, rotate(inputs["x"], inputs["positions"], self.theta))

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        rope, out = xqajit.Rope(self.head_size, self.theta), unwritten(inputs["x"])
        return partial(xqajit.apply_rope, **inputs, rope=rope, out=out, engine=engine)


@dataclass(frozen=True)
class ConcatMla(Workload):
    tokens: int
    heads: int = 128
    widths: tuple[int, int] = (128, 64)

    def small(self) -> Self:
        return replace(self, tokens=2)

    def halved(self) -> Self:
        return replace(self, tokens=self.tokens // 2)

    @property
    def size(self) -> str:
        return f"{self.tokens:,} tokens"

    @property
    def bytes_moved(self) -> int:
        own, shared = self.widths
        return 2 * self.tokens * (self.heads * (2 * own + shared) + shared)

    def inputs(self) -> Inputs:
        own, shared = self.widths
        return {"k_nope": normal(self.tokens, self.heads, own), "k_rope": normal(self.tokens, 1, shared)}

    def error(self, inputs: Inputs, out: torch.Tensor) -> float:
        expected = torch.cat([inputs["k_nope"], inputs["k_rope"].expand(-1, self.heads, -1)], -1)
        return 0.0 if out.equal(expected) else torch.inf

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        return self._filling(partial(xqajit.concat_mla_k, engine=engine), inputs)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {"FlashInfer": lambda inputs: self._filling(flashinfer.concat_mla_k(), inputs)}

    def _filling(self, function: Callable[..., object], inputs: Inputs) -> Run:
        k = unwritten(inputs["k_nope"], sum(self.widths))

        def run() -> torch.Tensor:
            function(k, **inputs)
            return k

        return run
