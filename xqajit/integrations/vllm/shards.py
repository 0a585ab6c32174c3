"""The part of decode context parallelism that needs vLLM: a rank's share of the lengths, and the collectives."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.distributed import get_dcp_group
from vllm.v1.attention.backend import AttentionType, CommonAttentionMetadata
from vllm.v1.attention.backends.utils import get_dcp_local_seq_lens
from vllm.v1.attention.ops.dcp import cp_lse_ag_out_rs, dcp_a2a_lse_reduce

from xqajit.errors import SpecError
from xqajit.integrations.serving.calls import StepArguments
from xqajit.integrations.vllm.support import most_requests


def _local_lengths(config: VllmConfig, lengths: Tensor) -> Tensor:
    """Returns how many of each sequence's first `lengths` tokens this rank caches."""
    group, run = get_dcp_group(), config.parallel_config.cp_kv_cache_interleave_size
    return get_dcp_local_seq_lens(lengths, group.world_size, group.rank_in_group, run)


def token_by_token(config: VllmConfig, offsets: Tensor, lengths: Tensor, table: Tensor, tokens: int) -> StepArguments:
    """Makes each token a decode of its own, since a rank's keys have gaps and so no causal mask fits them."""
    starts = torch.arange(tokens + 1, dtype=offsets.dtype, device=offsets.device)
    rows = torch.bucketize(starts[:-1], offsets[1:-1], right=True)
    later = offsets[1:][rows] - starts[1:]  # negative for padding
    seen = (lengths[rows] - later) * (later >= 0)
    return StepArguments(seq_lens=_local_lengths(config, seen), page_table=table[rows], q_offsets=starts, max_q_len=1)


class Shards:
    def __init__(self, config: VllmConfig, layers: list[Any], device: torch.device) -> None:
        parallel, group = config.parallel_config, get_dcp_group()
        self.ranks, self._config = group.world_size, config
        self._lengths = torch.zeros(2, most_requests(config), dtype=torch.int32, device=device)
        reduce = dcp_a2a_lse_reduce if parallel.dcp_comm_backend == "a2a" else cp_lse_ag_out_rs
        for layer in layers:
            _require_shardable(config, layer)
            layer.impl.shard(
                lambda q: group.all_gather(q.contiguous(), 1), partial(reduce, cp_group=group, return_lse=True)
            )

    def lengths(self, batch: CommonAttentionMetadata) -> Tensor:
        """Returns how many cached keys this rank reads. Both kinds are written, since a graph may read either."""
        rows = batch.num_reqs
        whole = batch.seq_lens[:rows]
        earlier = (whole - batch.query_start_loc[: rows + 1].diff()).clamp_(min=0)
        self._lengths[:, :rows] = _local_lengths(self._config, torch.stack([whole, earlier]))
        return self._lengths[int(batch.max_query_len > 1), :rows]


def _require_shardable(config: VllmConfig, layer: Any) -> None:
    impl = layer.impl
    features = {
        "a window": impl.window,
        "sinks": impl.sinks is not None,
        "ALiBi": impl.alibi_slopes is not None,
        "another layer's cache": layer.kv_sharing_target_layer_name,
        "cross-attention": layer.attn_type != AttentionType.DECODER,
        "images whose tokens see each other": config.model_config.is_mm_prefix_lm,
    }
    if used := [name for name, is_used in features.items() if is_used]:
        raise SpecError(f"XQAJIT has no decode context parallelism for {layer.layer_name}, which has {used[0]}")
