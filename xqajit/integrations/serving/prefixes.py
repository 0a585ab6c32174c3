"""Finds a step's shared prefixes, at one address, so that a CUDA graph can read them."""

from typing import Any

import torch
from torch import Tensor

from xqajit.jit.engine import Engine
from xqajit.ops.prefixes import find_prefixes
from xqajit.ops.prefixes.layout import prefix_entries

# A smaller batch that shares nothing would notice the prefix pass's launch in every layer.
FEWEST_REQUESTS = 16


class PrefixBuffer:
    def __init__(self, engine: Engine, most_requests: int, page_size: int, device: torch.device) -> None:
        self._engine, self._most_requests, self._page_size = engine, most_requests, page_size
        self._prefixes = torch.zeros(prefix_entries(most_requests), dtype=torch.int32, device=device)

    def fill(self, seq_lens: Tensor, page_table: Tensor, q_offsets: Tensor) -> Tensor | None:
        """Call it before each step, in a graph or not. Only the batch's size decides whether there is a result."""
        if not FEWEST_REQUESTS <= len(seq_lens) <= self._most_requests:
            return None
        out = self._prefixes[: prefix_entries(len(seq_lens))]
        batch: dict[str, Any] = {"page_table": page_table, "page_size": self._page_size, "q_offsets": q_offsets}
        find_prefixes(seq_lens, **batch, out=out, engine=self._engine)
        return out
