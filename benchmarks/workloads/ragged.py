"""A server's step: sequences with different numbers of queries in one call, the decodes first."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby
from typing import Any, Self

import torch

import xqajit
from benchmarks.peers import flashinfer
from benchmarks.workloads.attention import Attention
from benchmarks.workloads.base import Inputs, Run, attend, normal, worst_error

_SMALL_BATCH, _SMALL_PREFIX, _SMALL_QUERIES = 3, 100, 20


@dataclass(frozen=True)
class Ragged(Attention):
    counts: tuple[int, ...] = ()  # each sequence's queries
    suits_xqa = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "queries", max(self.counts))

    @property
    def query_counts(self) -> list[int]:
        return list(self.counts)

    @property
    def samples(self) -> list[int]:
        return [*super().samples, self.counts.index(self.queries)]

    def small(self) -> Self:
        kept = list(zip(self.lengths, self.counts, strict=True))[-_SMALL_BATCH:]
        counts = tuple(min(count, _SMALL_QUERIES) for _, count in kept)
        lengths = tuple(min(length - count, _SMALL_PREFIX) + min(count, _SMALL_QUERIES) for length, count in kept)
        return replace(self, lengths=lengths, counts=counts)

    def halved(self) -> Self:
        lengths, counts = (tuple(-(-number // 2) for number in numbers) for numbers in (self.lengths, self.counts))
        return replace(self, lengths=lengths, counts=counts)

    def random_queries(self) -> torch.Tensor:
        return normal(sum(self.counts), self.heads[0], self.head_size)

    def inputs(self) -> Inputs:
        return super().inputs() | {"q_offsets": torch.tensor([0, *accumulate(self.counts)], dtype=torch.int32)}

    def arguments(self, inputs: Inputs) -> dict[str, Any]:
        return super().arguments(inputs) | {"max_q_len": self.queries}

    def error(self, inputs: Inputs, out: torch.Tensor | list[torch.Tensor]) -> float:
        """Separate calls give a list."""

        def expected(sequence: int) -> torch.Tensor:
            k, v = (self.tokens(inputs, cache, sequence) for cache in ("k_cache", "v_cache"))
            return attend(inputs["q"].split(self.query_counts)[sequence], k, v, self.head_size**-0.5)

        rows = torch.cat([part.flatten(0, -3) for part in out]) if isinstance(out, list) else out
        return worst_error(rows.split(self.query_counts), self.samples, expected)

    def alternatives(self) -> dict[str, Callable[[Inputs, xqajit.Engine], Run]]:
        def separate(inputs: Inputs, engine: xqajit.Engine) -> Run:
            return self._in_parts(partial(Attention.ours, engine=engine), inputs)

        return {"xqajit, separate": separate} if 1 in self.counts else {}

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        def by_kind(part: Attention, inputs: Inputs) -> Run:
            return (flashinfer.batch_decode if part.queries == 1 else flashinfer.batch_prefill)(part, inputs)

        return {
            "FlashInfer": partial(flashinfer.batch_prefill, self),
            "FlashInfer persistent": partial(flashinfer.persistent, self),
            **({"FlashInfer, separate": partial(self._in_parts, by_kind)} if 1 in self.counts else {}),
        }

    def _in_parts(self, prepare: Callable[[Attention, Inputs], Run], inputs: Inputs) -> Run:
        """A call for each run of sequences with the same number of queries, on the same memory."""
        runs, first = [], 0
        for count, members in groupby(self.counts):
            own = slice(first, first + len(list(members)))
            part = Attention(
                self.name,
                self.lengths[own],
                count,
                self.page_size,
                heads=self.heads,
                head_size=self.head_size,
                kv_dtype=self.kv_dtype,
            )
            q = inputs["q"][sum(self.counts[:first]) : sum(self.counts[: own.stop])].unflatten(0, (-1, count))
            tables = {name: inputs[name][own] for name in ("page_table", "seq_lens", "used_pages")}
            shared = {name: inputs[name] for name in ("k_cache", "v_cache", "sinks")}
            runs.append(prepare(part, shared | tables | {"q": q}))
            first = own.stop
        return lambda: [run() for run in runs]
