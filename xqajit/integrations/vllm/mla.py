"""XQAJIT_MLA, the backend for attention on cached latents."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonImpl,
    MLACommonMetadata,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport, max_decode_query_len
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

from xqajit.integrations.serving.calls import Arguments, LayerCall, StepArguments, joining_parts, process_engine
from xqajit.integrations.serving.kernels import Kernels
from xqajit.integrations.vllm.kernels import MLA_CACHE_TYPES
from xqajit.integrations.vllm.latents import LatentCache
from xqajit.integrations.vllm.prefixes import prefix_buffer
from xqajit.integrations.vllm.support import Supported, refuse
from xqajit.ops.attention.sharing import two_fit
from xqajit.ops.mla import mla_decode

_decode_parts = joining_parts(mla_decode)


class XqajitMlaBackend(Supported, MLACommonBackend):
    supported_kv_cache_dtypes: ClassVar[list[str]] = list(MLA_CACHE_TYPES)

    @staticmethod
    def get_name() -> str:
        return "XQAJIT_MLA"

    @staticmethod
    def get_impl_cls() -> type["XqajitMlaImpl"]:
        return XqajitMlaImpl

    @staticmethod
    def get_builder_cls() -> type["XqajitMlaBuilder"]:
        return XqajitMlaBuilder


@dataclass
class MlaStep(MLACommonMetadata):
    most_decode_queries: int = 0
    prefixes: Tensor | None = None

    @cached_property
    def decodes(self) -> StepArguments:
        return StepArguments(
            seq_lens=self.decode.seq_lens,
            page_table=self.decode.block_table,
            q_offsets=self.query_start_loc[: self.num_decodes + 1],
            max_q_len=self.most_decode_queries,
            causal=self.causal,
            prefixes=self.prefixes,
        )


class XqajitMlaBuilder(MLACommonMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH  # vLLM plans a prefill's context on the host
    query_len_support = QueryLenSupport.VARLEN
    supports_non_causal_multi_token_decode = True
    supports_draft_decode_metadata_update = True
    # Below about 170 queries, expanding the context's latents is more arithmetic than attending to them as they are.
    reorder_batch_threshold = 128

    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: VllmConfig, device: torch.device):
        super().__init__(kv_cache_spec, layer_names, vllm_config, device, MlaStep)
        if envs.VLLM_BATCH_INVARIANT:
            # The batch decides where a prompt is chunked, and the expanded path rounds otherwise for each chunking.
            self.reorder_batch_threshold = vllm_config.scheduler_config.max_num_batched_tokens
        impls = [vllm_config.compilation_config.static_forward_context[name].impl for name in layer_names]
        shares = any(two_fit(each.num_heads, each.kv_lora_rank) for each in impls)
        self._prefixes = prefix_buffer(vllm_config, kv_cache_spec.block_size, device) if shares else None
        kernels = Kernels(vllm_config.model_config.dtype, envs.VLLM_BATCH_INVARIANT, prefixes=bool(self._prefixes))
        for shape in dict.fromkeys(
            (each.num_heads, each.head_size, each.kv_lora_rank, each.kv_dtype) for each in impls
        ):
            process_engine().preload(kernels.latent(*shape, kv_cache_spec.block_size))

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: VllmConfig, kv_cache_spec: Any) -> int:
        return max_decode_query_len(vllm_config)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> MlaStep:
        step = super().build(common_prefix_len, common_attn_metadata, fast_build)
        step.most_decode_queries = int(step.max_query_len)
        if step.num_prefills and step.num_decodes:
            step.most_decode_queries = min(step.most_decode_queries, self.reorder_batch_threshold)
        if self._prefixes and step.num_decodes:
            offsets = step.query_start_loc[: step.num_decodes + 1]
            step.prefixes = self._prefixes.fill(step.decode.seq_lens, step.decode.block_table, offsets)
        return step

    def update_draft_decode_metadata(self, metadata: MlaStep) -> None:
        """The drafter itself advances a step's buffers, and its prefixes stay true as the requests grow."""


class XqajitMlaImpl(LatentCache, MLACommonImpl):
    supports_pcp = False

    def __init__(self, **layer: Any) -> None:
        refuse(
            "XQAJIT_MLA", **{name: layer.get(name) for name in ("alibi_slopes", "sliding_window", "logits_soft_cap")}
        )
        super().__init__(**layer)
        self.supports_quant_query_input = False  # the kernel would only widen q again
        self.init_latent_cache(MLA_CACHE_TYPES[self.kv_cache_dtype])
        self._batch_invariant = envs.VLLM_BATCH_INVARIANT and "tokens"
        self._attend = LayerCall(process_engine(), _decode_parts, self._attention)
        # The layer selects its prefill backend next, by a setting of its own.
        config = get_current_vllm_config().attention_config
        config.mla_prefill_backend = config.mla_prefill_backend or MLAPrefillBackendEnum["XQAJIT"]

    def forward_mqa(
        self, q: Tensor | tuple[Tensor, Tensor], kv_c_and_k_pe_cache: Tensor, attn_metadata: MlaStep, layer: Any
    ) -> tuple[Tensor, None]:
        stored = self.stored(kv_c_and_k_pe_cache, layer._k_scale)
        return self._attend(self.query_parts(q), stored, attn_metadata.decodes), None

    def _attention(self, *stored: Tensor) -> Arguments:
        options = {"scale": self.scale, "v_size": self.kv_lora_rank, "batch_invariant": self._batch_invariant}
        return self.cache_arguments(*stored) | options
