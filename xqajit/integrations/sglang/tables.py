"""Page tables, from SGLang's table of a slot for each token of each request. Nothing here waits for the device."""

from typing import Any

import torch
from sglang.kernels.ops.attention.trtllm_mha_page_table import build_trtllm_mha_page_table
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from torch import Tensor

from xqajit.integrations.sglang.kernels import PAGE_SIZES
from xqajit.ops.runs import ceil_div

Tables = tuple[Tensor, Tensor | None]  # of the main pool, and of the windowed layers' pool


class PageTables:
    def __init__(self, runner: Any) -> None:
        self._requests, self._pool = runner.req_to_token_pool, runner.token_to_kv_pool
        self._page_size = runner.page_size
        self._has_window_pool = self._pool.layer_router.routes_to(IdSpaceKind.SLIDING_WINDOW)

    def window_slots(self, slots: Tensor) -> Tensor | None:
        return self._pool.full_to_swa_index_mapping[slots] if self._has_window_pool else None

    def of_requests(self, rows: Tensor, lens: Tensor, longest: int | None, spare_pages: int = 0) -> Tables:
        """Entries past a request's length are not written. `longest` bounds the lengths, if the host knows them."""
        tokens = self._requests.row_width
        if longest is not None:  # Triton compiles its kernel for each width, so there are few.
            tokens = min(tokens, max(PAGE_SIZES[-1], 1 << (longest - 1).bit_length()))
        table = lens.new_empty((len(lens), ceil_div(tokens, self._page_size) + spare_pages))
        windowed = torch.empty_like(table) if self._has_window_pool else None
        mapping = self._pool.full_to_swa_index_mapping if self._has_window_pool else None
        build_trtllm_mha_page_table(self._requests.req_to_token, rows, lens, table, self._page_size, windowed, mapping)
        return table, windowed

    def of_branches(self, rows: Tensor, lens: Tensor, longest: int | None, branches: int, steps: int) -> Tables:
        """Gives each branch of each request's draft a row, which serves all of the drafter's steps.

        After a request's last whole page, each branch has a run of pages that starts with a copy of the partial one.
        """
        size, slots = self._page_size, self._requests.req_to_token
        rows, lens = rows.repeat_interleave(branches), lens.repeat_interleave(branches)
        own_pages = ceil_div(size - 1 + steps, size)
        table, windowed = self.of_requests(rows, lens, longest, own_pages)
        branch = torch.arange(len(lens), device=lens.device) % branches
        columns = (lens // size)[:, None] + torch.arange(own_pages, device=lens.device)
        skipped = branch * ((lens % size + steps + size - 1) // size)
        own = slots[rows[:, None], ((columns + skipped[:, None]) * size).clamp_(max=slots.shape[1] - 1)]
        for pages, firsts in ((table, own), (windowed, self.window_slots(own))):
            if pages is not None and firsts is not None:
                pages.scatter_(1, columns, (firsts // size).int())
        return table, windowed
