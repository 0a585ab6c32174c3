"""The backend of the recurrent layers that xqajit serves. It has no name that a user selects."""

from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.attention.backend import AttentionMetadataBuilder, CommonAttentionMetadata, max_decode_query_len
from vllm.v1.attention.backends.gdn_attn import GDNAttentionBackend, GDNAttentionMetadataBuilder
from vllm.v1.attention.backends.utils import mamba_get_block_table_tensor

from xqajit.integrations.serving.calls import StepArguments
from xqajit.integrations.vllm.recurrent_calls import recurrent_step
from xqajit.integrations.vllm.support import most_requests


class XqajitRecurrentBackend(GDNAttentionBackend):
    @staticmethod
    def get_name() -> str:
        return "XQAJIT_RECURRENT"

    @staticmethod
    def get_builder_cls() -> type["XqajitRecurrentBuilder"]:
        return XqajitRecurrentBuilder

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_device_cpu_query_lens_mismatch(cls) -> bool:
        return True


class XqajitRecurrentBuilder(GDNAttentionMetadataBuilder):
    """It has vLLM's builder as its base because the runners give the accepted counts to no other class."""

    reorder_batch_threshold = None  # the kernels take requests in any order

    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: VllmConfig, device: torch.device):
        AttentionMetadataBuilder.__init__(self, kv_cache_spec, layer_names, vllm_config, device)
        # A graph reads both at fixed addresses.
        rows, drafts = most_requests(vllm_config), kv_cache_spec.num_speculative_blocks
        self._slots = torch.zeros(rows, 1 + drafts, dtype=torch.int32, device=device)
        self._accepted = torch.zeros(rows, dtype=torch.int32, device=device) if drafts else None

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: VllmConfig, kv_cache_spec: Any) -> int:
        return max_decode_query_len(vllm_config)

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        num_accepted_tokens: Tensor | None = None,
        num_decode_draft_tokens_cpu: Tensor | None = None,
        fast_build: bool = False,
    ) -> StepArguments:
        batch, spec, rows = common_attn_metadata, self.kv_cache_spec, common_attn_metadata.num_reqs
        slots, seq_lens = self._slots[:rows], batch.seq_lens[:rows]
        table = mamba_get_block_table_tensor(batch.block_table_tensor[:rows], seq_lens, spec, spec.mamba_cache_mode)
        slots.copy_(table[:, : slots.shape[1]])
        accepted = self._fill_accepted(rows, num_accepted_tokens, num_decode_draft_tokens_cpu)
        return recurrent_step(batch.query_start_loc[: rows + 1], seq_lens, slots, accepted, int(batch.max_query_len))

    def _fill_accepted(self, rows: int, counts: Tensor | None, drafts: Tensor | None) -> Tensor | None:
        """vLLM gives a prefill -1 drafts, and the kernels want 0 accepted tokens for it."""
        if self._accepted is None:
            return None
        if counts is None or drafts is None:
            return self._accepted[:rows].zero_()
        verifies = async_tensor_h2d(drafts[:rows] >= 0, device=self.device)
        return torch.mul(counts[:rows], verifies, out=self._accepted[:rows])

    def build_for_cudagraph_capture(self, common_attn_metadata: CommonAttentionMetadata) -> StepArguments:
        return self.build(0, common_attn_metadata)
