"""torch's SDPA, one backend at a time."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.workloads.base import Refused, Run

BACKENDS = {"torch cuDNN": SDPBackend.CUDNN_ATTENTION, "torch flash": SDPBackend.FLASH_ATTENTION}


def causal(backend: SDPBackend, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Run:
    """On [batch, heads, tokens, size], the queries being the last tokens."""
    if q.shape[2] not in (1, k.shape[2]):
        raise Refused("its causal mask starts at the first key")
    is_causal = q.shape[2] > 1

    def run() -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)

    return run
