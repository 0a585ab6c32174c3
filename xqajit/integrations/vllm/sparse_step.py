"""A step of a sparse layer, which is the same for its latents and for its indexer's keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from xqajit.integrations.serving.calls import StepArguments
from xqajit.integrations.serving.kernels import ANY_COUNT


@dataclass
class SparseStep:
    query_start_loc: Tensor
    seq_lens: Tensor
    block_table: Tensor
    slot_mapping: Tensor
    max_query_len: int
    num_actual_tokens: int

    # vLLM's layer would expand a prefill's latents, so every request counts as a decode.
    num_prefills = 0
    prefill = None

    @property
    def num_decodes(self) -> int:
        return len(self.seq_lens)

    @property
    def num_decode_tokens(self) -> int:
        return self.num_actual_tokens

    def parts(self, most_rows: int) -> Iterator[tuple[slice, StepArguments]]:
        """Yields the rows in runs of `most_rows`, each as a batch of its own."""
        rows = self.num_actual_tokens
        if rows <= most_rows:
            yield slice(rows), self._whole
            return
        # Not kept for the next layer, since a drafter advances the lengths in place.
        for first in range(0, rows, most_rows):
            end = min(first + most_rows, rows)
            later_queries = (self.query_start_loc[1:] - end).clamp_(min=0)
            offsets = (self.query_start_loc - first).clamp_(0, end - first)
            yield slice(first, end), self._batch((self.seq_lens - later_queries).clamp_(min=0), offsets)

    @cached_property
    def _whole(self) -> StepArguments:
        return self._batch(self.seq_lens, self.query_start_loc)

    def _batch(self, seq_lens: Tensor, q_offsets: Tensor) -> StepArguments:
        """One kernel serves any number of queries, so a loose bound costs nothing and keeps the signatures few."""
        return StepArguments(seq_lens=seq_lens, page_table=self.block_table, q_offsets=q_offsets, max_q_len=ANY_COUNT)
