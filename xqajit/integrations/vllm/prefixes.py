"""Decides whether a server's requests can share prefixes."""

import torch
from vllm import envs
from vllm.config import VllmConfig

from xqajit.integrations.serving.calls import process_engine
from xqajit.integrations.serving.prefixes import FEWEST_REQUESTS, PrefixBuffer
from xqajit.integrations.vllm.support import most_requests


def prefix_buffer(config: VllmConfig, page_size: int, device: torch.device) -> PrefixBuffer | None:
    """Only prefix caching gives two requests the same block."""
    most = config.scheduler_config.max_num_seqs
    if not config.cache_config.enable_prefix_caching or envs.VLLM_BATCH_INVARIANT or most < FEWEST_REQUESTS:
        return None
    return PrefixBuffer(process_engine(), most_requests(config), page_size, device)
