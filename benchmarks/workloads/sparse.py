"""One token of each sequence attends to a random choice of its keys, in their order."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch

import xqajit
from benchmarks.peers import flash_mla, flashinfer
from benchmarks.workloads.attention import Attention
from benchmarks.workloads.base import Inputs, Run
from benchmarks.workloads.mla import Mla
from benchmarks.workloads.narrow import Records
from benchmarks.workloads.paged import Paged
from xqajit.jit.spec import Spec


@dataclass(frozen=True)
class _Chosen(Paged):
    top_k: int = 2048

    @property
    def chosen(self) -> int:
        return min(self.top_k, *self.lengths)

    @property
    def tokens_read(self) -> int:
        return self.chosen * len(self.lengths)

    @property
    def visible_pairs(self) -> int:
        return self.tokens_read

    def paging(self, shuffled: bool = True) -> Inputs:
        paging = super().paging(shuffled)
        positions = torch.stack([torch.randperm(length)[: self.chosen].sort().values for length in self.lengths])
        pages = paging["page_table"].gather(1, positions // self.page_size)
        return paging | {"slots": (pages * self.page_size + positions % self.page_size).int()}

    def stored_tokens(self, inputs: Inputs, cache: str, sequence: int) -> torch.Tensor:
        return inputs[cache].flatten(0, 1).view(torch.uint8)[inputs["slots"][sequence].long()].view(inputs[cache].dtype)

    def _for_lists(self, dense: Inputs, inputs: Inputs) -> Inputs:
        kept = {name: value for name, value in dense.items() if name not in ("seq_lens", "page_table", "window")}
        return kept | {"q": dense["q"][:, 0], "out": dense["out"][:, 0], "slots": inputs["slots"]}

    def _in_pages_of_one(self, peer: Callable[..., Run], inputs: Inputs) -> Run:
        """A dense peer takes the slots as its page table."""
        slots = inputs["slots"]
        caches = {name: cache.flatten(0, 1)[:, None] for name, cache in inputs.items() if name.endswith("_cache")}
        lengths = torch.full_like(inputs["seq_lens"], self.chosen)
        table = {"page_table": slots, "used_pages": slots >= 0, "seq_lens": lengths}
        return peer(replace(self, lengths=(self.chosen,) * len(slots), page_size=1), inputs | caches | table)


@dataclass(frozen=True)
class Sparse(_Chosen, Attention):
    suits_xqa = False

    @property
    def spec(self) -> Spec:
        return xqajit.SparseSpec(self.head_size, *self.heads, kv_dtype=self.stored_as, page_size=self.page_size)

    def arguments(self, inputs: Inputs) -> Inputs:
        return self._for_lists(super().arguments(inputs), inputs)

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        return partial(xqajit.sparse_attention, **self.arguments(inputs), engine=engine)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {"FlashInfer": partial(self._in_pages_of_one, flashinfer.batch_decode)}


@dataclass(frozen=True)
class SparseMla(_Chosen, Mla):
    page_size: int = 64

    @property
    def spec(self) -> Spec:
        return xqajit.SparseMlaSpec(self.heads, kv_dtype=self.stored_as, page_size=self.page_size)

    def arguments(self, inputs: Inputs) -> Inputs:
        return self._for_lists(super().arguments(inputs), inputs)

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        return partial(xqajit.sparse_mla, **self.arguments(inputs), engine=engine)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {"FlashInfer": partial(self._in_pages_of_one, flashinfer.mla)}


@dataclass(frozen=True)
class SparseRecords(SparseMla, Records):
    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {"FlashMLA": partial(flash_mla.sparse, self)}
