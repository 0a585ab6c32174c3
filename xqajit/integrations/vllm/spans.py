"""Images whose tokens see each other, which vLLM calls a multimodal prefix."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Spans(NamedTuple):
    ahead: Tensor  # for each token of the step, the later keys that it sees
    most: int


class SpanBuffer:
    """Holds the image spans of a step at one address, so that a CUDA graph can read them."""

    def __init__(self, most_tokens: int, device: torch.device) -> None:
        self._ahead, self._is_clear = torch.zeros(most_tokens, dtype=torch.int32, device=device), True

    def for_capture(self, batch: Any) -> Spans | None:
        """Any replay may have an image, unless each request has one token, which has no key ahead."""
        return Spans(self._ahead, batch.max_query_len - 1) if batch.max_query_len > 1 else None

    def fill(self, batch: Any) -> Spans | None:
        """Writes the step's spans, and returns None where the step is plainly causal.

        vLLM drops or clamps the spans that would leave a window.
        """
        if not self._is_clear:
            self._ahead.zero_()
        runs = _runs(batch) if batch.mm_req_doc_ranges and batch.max_query_len > 1 else []
        for row, count in runs:
            torch.arange(count - 1, -1, -1, out=self._ahead[row : row + count])
        self._is_clear = not runs
        return Spans(self._ahead, max(count for _, count in runs) - 1) if runs else None


def _runs(batch: Any) -> list[tuple[int, int]]:
    """Returns each image's first row in the step, and its number of rows there."""
    # The bound on the lengths is exact for a prompt, and only a prompt has images.
    offsets, lengths, runs = batch.query_start_loc_cpu.tolist(), batch.seq_lens_cpu_upper_bound.tolist(), []
    for request, spans in batch.mm_req_doc_ranges.items():
        shift = offsets[request + 1] - lengths[request]
        for first, last in spans:
            start, end = max(first + shift, offsets[request]), min(last + shift + 1, offsets[request + 1])
            if end - start > 1:
                runs.append((start, end - start))
    return runs
