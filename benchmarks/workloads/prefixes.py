"""Decodes whose requests share their first pages."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch

import xqajit
from benchmarks.peers import flashinfer
from benchmarks.workloads.attention import Attention
from benchmarks.workloads.base import Inputs, Run
from xqajit.jit.spec import Spec


@dataclass(frozen=True)
class SharedPrefixes(Attention):
    """Each run of `members` requests shares `shared` tokens. `find_prefixes` runs once a step, so it is not timed."""

    members: int = 1
    shared: int = 0

    def small(self) -> Self:
        return replace(self, lengths=(300, 300), members=min(self.members, 2), shared=min(self.shared, 288))

    def halved(self) -> Self:
        return replace(self, lengths=tuple(length // 2 for length in self.lengths), shared=self.shared // 2)

    @property
    def groups(self) -> int:
        return len(self.lengths) // self.members

    @property
    def tokens_read(self) -> int:
        return sum(self.lengths) - self.shared * (len(self.lengths) - self.groups)

    @property
    def cached_tokens(self) -> int:
        return self.tokens_read

    @property
    def flops(self) -> int:
        return 4 * self.visible_pairs * self.heads[0] * self.head_size

    @property
    def spec(self) -> Spec:
        return xqajit.DecodeSpec(self.head_size, *self.heads, prefixes=True)

    @property
    def page_counts(self) -> list[int]:
        """A request owns these pages. The first of a group owns the shared ones."""
        borrowed = self.shared // self.page_size
        return [count - borrowed * bool(index % self.members) for index, count in enumerate(super().page_counts)]

    def paging(self, shuffled: bool = True) -> Inputs:
        owned, pages = super().paging(shuffled), self.shared // self.page_size
        table = owned["page_table"].unflatten(0, (self.groups, self.members))
        table[:, 1:] = table[:, 1:].roll(pages, -1)
        table[:, 1:, :pages] = table[:, :1, :pages]
        return owned | {"used_pages": torch.ones_like(owned["used_pages"])}

    def stored_tokens(self, inputs: Inputs, cache: str, sequence: int) -> torch.Tensor:
        return inputs[cache][inputs["page_table"][sequence].long()].flatten(0, 1)[: self.lengths[sequence]]

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        table: dict[str, Any] = {"page_table": inputs["page_table"], "page_size": self.page_size}
        prefixes = xqajit.find_prefixes(inputs["seq_lens"], **table, engine=engine)
        return partial(xqajit.decode_attention, **self.arguments(inputs), prefixes=prefixes, engine=engine)

    def alternatives(self) -> dict[str, Callable[[Inputs, xqajit.Engine], Run]]:
        return {"xqajit, without prefixes": super().ours}

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        cascade = {"FlashInfer cascade": partial(flashinfer.cascade, self)} if self.shared else {}
        return {"FlashInfer XQA": partial(flashinfer.xqa, self), **cascade}
