"""Decode over a latent cache."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import xqajit
from benchmarks.peers import flashinfer
from benchmarks.workloads.base import Inputs, Run, attend, normal, unwritten, worst_error
from benchmarks.workloads.paged import Paged
from xqajit import dtypes
from xqajit.jit.spec import Spec
from xqajit.ops.cache_formats import FORMATS


@dataclass(frozen=True)
class Mla(Paged):
    page_size: int = 64
    heads: int = 16
    key_size: int = 576
    value_size: int = 512
    scale: float = 192**-0.5
    kv_dtype: torch.dtype = torch.bfloat16
    q_dtype: torch.dtype = torch.bfloat16

    @property
    def stored_as(self) -> str:
        return dtypes.name_of(self.kv_dtype)

    @property
    def bytes_moved(self) -> int:
        rows = len(self.lengths) * self.queries * self.heads
        cache = self.tokens_read * FORMATS[self.stored_as].token_bytes(self.key_size)
        return cache + rows * (self.q_dtype.itemsize * self.key_size + 2 * self.value_size)

    @property
    def flops(self) -> int:
        return 2 * self.visible_pairs * self.heads * (self.key_size + self.value_size)

    @property
    def spec(self) -> Spec:
        types: dict[str, Any] = {"dtype": dtypes.name_of(self.q_dtype), "kv_dtype": self.stored_as}
        return xqajit.MlaSpec(self.heads, page_size=self.page_size, max_q_len=self.queries, **types)

    def random_cache(self) -> torch.Tensor:
        return normal(sum(self.page_counts), self.page_size, self.key_size, dtype=self.kv_dtype)

    def inputs(self) -> Inputs:
        return self.paging() | {
            "q": normal(len(self.lengths), self.queries, self.heads, self.key_size, dtype=self.q_dtype),
            "kv_cache": self.random_cache(),
        }

    def error(self, inputs: Inputs, out: torch.Tensor) -> float:
        def expected(sequence: int) -> torch.Tensor:
            k = self.tokens(inputs, "kv_cache", sequence)[:, None].double()
            return attend(inputs["q"][sequence], k, k[..., : self.value_size], self.scale)

        return worst_error(out.reshape(*inputs["q"].shape[:-1], -1), self.samples, expected)

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        return partial(xqajit.mla_decode, **self.arguments(inputs), engine=engine)

    def arguments(self, inputs: Inputs) -> Inputs:
        arrays = {name: inputs[name] for name in ("q", "kv_cache", "seq_lens", "page_table")}
        return arrays | {"scale": self.scale, "out": unwritten(inputs["q"], self.value_size)}

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {"FlashInfer": partial(flashinfer.mla, self)}
