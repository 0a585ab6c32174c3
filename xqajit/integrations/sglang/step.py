"""What all layers of one forward pass share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from xqajit.integrations.serving.calls import Arguments, StepArguments
from xqajit.integrations.serving.kernels import IMAGE_SPANS
from xqajit.integrations.serving.spans import Spans


class Reach(NamedTuple):
    """What decides which of a step's arguments a layer takes."""

    in_window_pool: bool
    sees_all: bool  # It has neither a window nor chunks.
    sees_images: bool = False


@dataclass(eq=False)
class Step:
    seq_lens: Tensor
    q_offsets: Tensor
    max_q_len: int
    page_table: Tensor
    window_table: Tensor | None = None  # The windowed layers may have a pool of their own.
    window_slots: Tensor | None = None
    draft_mask: Tensor | None = None
    prefixes: Tensor | None = None
    images: Spans | None = None

    _examined: dict[Reach, StepArguments] = field(default_factory=dict, init=False)

    def paged(self, reach: Reach) -> StepArguments:
        if (examined := self._examined.get(reach)) is None:
            examined = self._examined[reach] = StepArguments(
                seq_lens=self.seq_lens,
                page_table=self.window_table if reach.in_window_pool else self.page_table,
                q_offsets=self.q_offsets,
                max_q_len=self.max_q_len,
                **self._masking(reach),
            )
        return examined

    @cached_property
    def key_offsets(self) -> Tensor:
        return offsets_of(self.seq_lens)

    def _masking(self, reach: Reach) -> Arguments:
        if self.draft_mask is not None:
            return {"draft_mask": self.draft_mask}
        if self.images is not None and reach.sees_images:
            arguments = self.images.ahead, self.q_offsets, self.seq_lens
            return {"lookahead": self.images.most, "variant": IMAGE_SPANS, "variant_args": arguments}
        # A graph's padding has one key, however many queries it has.
        return {"fewer_keys": True, "prefixes": self.prefixes if reach.sees_all else None}


def offsets_of(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
