"""A batch of sequences in shuffled pages, shared by the attention workloads."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from benchmarks.workloads.base import Inputs, Workload, describe_lengths

_SMALL_BATCH, _SMALL_LENGTH, _SMALL_QUERIES = 2, 150, 20
_SHORTEST_HALVED = 512


@dataclass(frozen=True)
class Paged(Workload):
    lengths: tuple[int, ...]
    queries: int = 1  # for each sequence
    page_size: int = 16
    table_tokens: int = 0  # where the table is wider than the longest sequence

    def small(self) -> Self:
        longest = _SMALL_QUERIES if self.queries > _SMALL_QUERIES else _SMALL_LENGTH  # a prefill stays whole
        lengths = tuple(min(length, longest) for length in self.lengths[-_SMALL_BATCH:])
        return replace(self, lengths=lengths, queries=min(self.queries, _SMALL_QUERIES))

    def halved(self) -> Self:
        """Lengths first, since the number of sequences decides how the work is divided."""
        if max(self.lengths) <= _SHORTEST_HALVED:
            return replace(self, lengths=self.lengths[: -(-len(self.lengths) // 2)])
        lengths = tuple(-(-length // 2) for length in self.lengths)
        return replace(self, lengths=lengths, queries=min(self.queries, max(lengths)))

    @property
    def size(self) -> str:
        return describe_lengths(self.lengths)

    @property
    def cached_tokens(self) -> int:
        return sum(self.lengths)

    @property
    def page_counts(self) -> list[int]:
        return [-(-length // self.page_size) for length in self.lengths]

    @property
    def query_counts(self) -> list[int]:
        return [self.queries] * len(self.lengths)

    @property
    def tokens_read(self) -> int:
        return sum(self.lengths)

    @property
    def samples(self) -> list[int]:
        """The sequences that are checked: the first, the last, the longest and the shortest."""
        lengths = self.lengths
        return [0, len(lengths) - 1, lengths.index(max(lengths)), lengths.index(min(lengths))]

    @property
    def visible_pairs(self) -> int:
        sequences = zip(self.lengths, self.query_counts, strict=True)
        return sum(count * (2 * length - count + 1) // 2 for length, count in sequences)

    def paging(self, shuffled: bool = True) -> Inputs:
        counts = torch.tensor(self.page_counts)
        used = torch.arange(max(*self.page_counts, self.table_tokens // self.page_size)) < counts[:, None]
        table = torch.zeros(used.shape, dtype=torch.int32)
        table[used] = (torch.randperm if shuffled else torch.arange)(sum(self.page_counts), dtype=torch.int32)
        return {"page_table": table, "seq_lens": torch.tensor(self.lengths, dtype=torch.int32), "used_pages": used}

    def tokens(self, inputs: Inputs, cache: str, sequence: int) -> torch.Tensor:
        """One sequence's part of a cache, in order."""
        return self.stored_tokens(inputs, cache, sequence).to(torch.bfloat16)

    def stored_tokens(self, inputs: Inputs, cache: str, sequence: int) -> torch.Tensor:
        pages = inputs["page_table"][sequence, : self.page_counts[sequence]].long()
        stored = inputs[cache].view(torch.uint8)[pages].view(inputs[cache].dtype)  # torch cannot index every type
        return stored.flatten(0, 1)[: self.lengths[sequence]]
