"""The masks of the draft trees that the target model verifies."""

from typing import Any

import torch
from sglang.kernels.ops.speculative.spec_tree import TreeMaskMode
from sglang.srt.layers.attention.verify_mask import VerifyMask
from torch import Tensor

from xqajit.ops.attention.mask import pack_mask


class TreeMasks:
    """Holds `[requests, drafts, drafts]` booleans at one address. EAGLE's drafter writes them there itself."""

    def __init__(self, most_requests: int, drafts: int, is_read: bool, device: Any) -> None:
        self._drafts, self._sees = drafts, torch.zeros(most_requests * drafts**2, dtype=torch.bool, device=device)
        self.offered = VerifyMask(self._sees, TreeMaskMode.QLEN_ONLY, most_requests, is_read)

    def take(self, spec_info: Any, seq_lens: Tensor) -> None:
        """Copies a mask that was written elsewhere. The n-gram drafter's rows also cover the earlier tokens."""
        mask, drafts = spec_info.custom_mask, self._drafts
        if spec_info.draft_token is None or mask.data_ptr() == self._sees.data_ptr():  # A dummy batch has no tokens.
            return
        rows = spec_info.draft_token.numel()
        if mask.numel() != rows * drafts:
            ends = (seq_lens[: rows // drafts] + drafts).repeat_interleave(drafts).cumsum(0)
            mask = mask[ends[:, None] + torch.arange(-drafts, 0, device=mask.device)]
        self._sees[: rows * drafts] = mask.flatten()

    def packed(self, requests: int) -> Tensor:
        return pack_mask(self._sees.view(-1, self._drafts)[: requests * self._drafts])
