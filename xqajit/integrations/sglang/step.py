"""What all layers of one forward pass share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from xqajit.integrations.serving.calls import Arguments, StepArguments
from xqajit.integrations.serving.kernels import IMAGE_SPANS


class Reach(NamedTuple):
    """What decides which of a step's arguments a layer takes."""

    in_window_pool: bool
    sees_all: bool  # It has neither a window nor chunks.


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
    # Gemma 4 sets these two by name. The first has the first and last position of each token's image, or -1.
    image_token_ranges: Tensor | None = None
    image_mask_sliding_layers_only: bool = True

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
        if self.image_token_ranges is not None and not (reach.sees_all and self.image_mask_sliding_layers_only):
            return self._images(self.image_token_ranges)
        # A graph's padding has one key, however many queries it has.
        return {"fewer_keys": True, "prefixes": self.prefixes if reach.sees_all else None}

    def _images(self, ranges: Tensor) -> Arguments:
        rows, offsets = len(ranges), self.q_offsets
        shifts = (self.seq_lens - offsets[1:]).repeat_interleave(offsets.diff(), output_size=rows)
        positions = shifts + torch.arange(rows, dtype=torch.int32, device=ranges.device)
        ahead = (ranges[:, 1] - positions).clamp_(min=0)
        # Waiting for the device costs less than a loose bound, under which a window would reach the prompt's end.
        return {"lookahead": int(ahead.max()), "variant": IMAGE_SPANS, "variant_args": (ahead, offsets, self.seq_lens)}


def offsets_of(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
