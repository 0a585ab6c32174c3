"""XQAJIT_MLA_SPARSE, the backend for attention on the latents that an indexer has chosen."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.model_executor.layers.attention.sparse_mla_attention import SharedTopkIndicesBuffer
from vllm.platforms.interface import DeviceCapability
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionMetadataBuilder,
    CommonAttentionMetadata,
    MLAAttentionImpl,
    max_decode_query_len,
)

from xqajit.integrations.serving.calls import Arguments, LayerCall, joining_parts, process_engine
from xqajit.integrations.serving.kernels import Kernels
from xqajit.integrations.vllm.indexer import LayerIndexer
from xqajit.integrations.vllm.kernels import SPARSE_CACHE_TYPES
from xqajit.integrations.vllm.latents import LatentCache
from xqajit.integrations.vllm.sparse_step import SparseStep
from xqajit.integrations.vllm.support import Supported, refuse
from xqajit.jit.spec import Spec
from xqajit.ops.runs import ceil_div
from xqajit.ops.sparse import sparse_mla

_NAME = "XQAJIT_MLA_SPARSE"
_sparse_parts = joining_parts(sparse_mla)


class XqajitSparseBackend(Supported):
    """The backend of a sparse layer's latent cache, and of its indexer's cache."""

    supported_kv_cache_dtypes: ClassVar[list[str]] = list(SPARSE_CACHE_TYPES)

    @staticmethod
    def get_name() -> str:
        return _NAME

    @staticmethod
    def get_impl_cls() -> type["XqajitSparseImpl"]:
        return XqajitSparseImpl

    @staticmethod
    def get_builder_cls() -> type["XqajitSparseBuilder"]:
        return XqajitSparseBuilder

    @classmethod
    def is_mla(cls) -> bool:
        return True

    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return [512, 576]

    @classmethod
    def supports_non_causal(cls) -> bool:
        return False

    @classmethod
    def supports_compute_capability(cls, capability: DeviceCapability) -> bool:
        """vLLM's model fills the index cache itself, which it cannot before sm_89."""
        return capability.to_int() >= 89


class XqajitSparseBuilder(AttentionMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH  # the host sizes a prefill's scores
    supports_draft_decode_metadata_update = True

    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: VllmConfig, device: torch.device):
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._most_drafted = max_decode_query_len(vllm_config)
        layers = [vllm_config.compilation_config.static_forward_context[name] for name in layer_names]
        process_engine().preload(dict.fromkeys(spec for layer in layers for spec in self._specs(layer)))
        for name, layer in zip(layer_names, layers, strict=True):
            if getattr(layer, "indexer", None) is not None:
                indexer = layer.indexer.k_cache.xqajit_indexer
                indexer.attention_name, indexer.attention_page_size = name, self._page_size

    def _specs(self, layer: Any) -> list[Spec]:
        kernels, page_size = Kernels(self.vllm_config.model_config.dtype, envs.VLLM_BATCH_INVARIANT), self._page_size
        if indexer := getattr(layer, "xqajit_indexer", None):
            return kernels.indexer(indexer.heads, indexer.size, page_size)
        return replace(kernels, fp8_queries=layer.impl.supports_quant_query_input).sparse_latent(
            layer.num_heads, layer.head_size, layer.kv_lora_rank, layer.impl.kv_dtype, page_size
        )

    @property
    def _page_size(self) -> int:
        return self.kv_cache_spec.block_size

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: VllmConfig, kv_cache_spec: Any) -> int:
        return max_decode_query_len(vllm_config)

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> SparseStep:
        batch = common_attn_metadata
        table = batch.block_table_tensor[: batch.num_reqs]
        # A row of scores is as wide as the table. A graph or a drafter may go on to any length, but a prefill cannot.
        if batch.max_query_len > self._most_drafted:
            table = table[:, : 1 << (ceil_div(int(batch.max_seq_len), self._page_size) - 1).bit_length()]
        return SparseStep(
            query_start_loc=batch.query_start_loc[: batch.num_reqs + 1],
            seq_lens=batch.seq_lens[: batch.num_reqs],
            block_table=table,
            slot_mapping=batch.slot_mapping,
            max_query_len=int(batch.max_query_len),
            num_actual_tokens=int(batch.num_actual_tokens),
        )

    def update_draft_decode_metadata(self, metadata: SparseStep) -> None:
        """A step holds nothing but the buffers that the drafter itself advances."""


class XqajitSparseImpl(LatentCache, MLAAttentionImpl, SharedTopkIndicesBuffer):
    is_sparse = True
    supports_dense_mha_prefill = False
    supports_pcp = False

    def __init__(self, *, indexer: Any, topk_indices_buffer: Tensor | None = None, **layer: Any) -> None:
        options = {name: layer.get(name) for name in ("alibi_slopes", "sliding_window", "logits_soft_cap", "sinks")}
        refuse(_NAME, **options, HiSparse=get_current_vllm_config().attention_config.hisparse_config)
        self.num_heads, self.head_size, self.scale = layer["num_heads"], layer["head_size"], float(layer["scale"])
        self.kv_lora_rank, self.kv_cache_dtype = layer["kv_lora_rank"], layer["kv_cache_dtype"]
        self.init_latent_cache(SPARSE_CACHE_TYPES[self.kv_cache_dtype], fp8_generations=(10,))
        self.init_topk_indices_buffer(indexer, topk_indices_buffer)
        self._attend = LayerCall(process_engine(), _sparse_parts, self._attention)
        if indexer is not None:  # or else the layer takes an earlier one's choice
            indexer.k_cache.xqajit_indexer = LayerIndexer(indexer)
            indexer.k_cache.get_attn_backend = lambda: XqajitSparseBackend

    def record_logical_topk_ready(self) -> None:
        """The indexer runs on the same stream."""

    def forward_mqa(
        self, q: Tensor | tuple[Tensor, Tensor], kv_c_and_k_pe_cache: Tensor, attn_metadata: SparseStep, layer: Any
    ) -> tuple[Tensor, None]:
        parts = self.query_parts(q)
        parts["slots"] = self.topk_indices_buffer[: len(parts["q"])]
        return self._attend(parts, self.attended(kv_c_and_k_pe_cache, layer)), None

    def _attention(self, *stored: Tensor) -> Arguments:
        options = {"scale": self.scale, "v_size": self.kv_lora_rank, "batch_invariant": bool(envs.VLLM_BATCH_INVARIANT)}
        return self.cache_arguments(*stored) | options
