"""Images whose tokens see each other, which vLLM calls a multimodal prefix."""

from typing import Any

import torch

from xqajit.integrations.serving.spans import Run, Spans, runs_of, write_spans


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
        self._is_clear = not runs
        return write_spans(runs, self._ahead)


def _runs(batch: Any) -> list[Run]:
    """The bound on the lengths is exact for a prompt, and only a prompt has images."""
    offsets, lengths = batch.query_start_loc_cpu.tolist(), batch.seq_lens_cpu_upper_bound.tolist()
    return runs_of(batch.mm_req_doc_ranges, offsets, lengths)
