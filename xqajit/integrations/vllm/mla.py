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

from xqajit.errors import SpecError
from xqajit.integrations.serving.calls import Arguments, LayerCall, StepArguments, joining_parts, process_engine
from xqajit.integrations.serving.kernels import Kernels
from xqajit.integrations.vllm.kernels import MLA_CACHE_TYPES
from xqajit.integrations.vllm.latents import LatentCache
from xqajit.integrations.vllm.prefixes import prefix_buffer
from xqajit.integrations.vllm.shards import token_by_token
from xqajit.integrations.vllm.support import Supported, class_path, refuse
from xqajit.jit.spec import Spec
from xqajit.ops.attention.sharing import two_fit
from xqajit.ops.mla import mla_decode

_decode_parts = joining_parts(mla_decode)
_KIMI_LAYER = "vllm.models.kimi_k3.nvidia.mla.MultiHeadLatentAttention"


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
    sharded_drafts: StepArguments | None = None

    @cached_property
    def decodes(self) -> StepArguments:
        return self.sharded_drafts or StepArguments(
            seq_lens=self.decode.seq_lens,
            page_table=self.decode.block_table,
            q_offsets=self.query_start_loc[: self.num_decodes + 1],
            max_q_len=self.most_decode_queries,
            causal=self.causal,
            prefixes=self.prefixes,
        )


class XqajitMlaBuilder(MLACommonMetadataBuilder):
    query_len_support = QueryLenSupport.VARLEN
    supports_non_causal_multi_token_decode = True
    # Below about 170 queries, expanding the context's latents is more arithmetic than attending to them as they are.
    reorder_batch_threshold = 128

    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: VllmConfig, device: torch.device):
        super().__init__(kv_cache_spec, layer_names, vllm_config, device, MlaStep)
        layers = [vllm_config.compilation_config.static_forward_context[name] for name in layer_names]
        ranks = layers[0].impl.dcp_world_size  # q comes with the heads of them all
        self.supports_draft_decode_metadata_update = ranks == 1  # a drafter does not advance the ranks' shares
        if ranks > 1:  # vLLM's prefill path takes the host's lengths, which still count rejected drafts
            self.reorder_batch_threshold = max_decode_query_len(vllm_config)
        if not self._can_expand(layers[0]):
            self.reorder_batch_threshold = vllm_config.scheduler_config.max_num_batched_tokens
        impls = [layer.impl for layer in layers]
        shares = any(two_fit(ranks * each.num_heads, each.kv_lora_rank) for each in impls)
        self._prefixes = prefix_buffer(vllm_config, kv_cache_spec.block_size, device) if shares else None
        process_engine().preload(dict.fromkeys(spec for each in impls for spec in self._specs(each)))

    def _can_expand(self, layer: Any) -> bool:
        """Whether a prefill may take vLLM's path that expands the latents."""
        # Over an fp8 cache, Kimi's layer has that path only for a prefill backend that takes fp8 queries.
        if class_path(layer) == _KIMI_LAYER and layer.impl.kv_dtype and self.q_data_type != torch.float8_e4m3fn:
            if layer.impl.dcp_world_size > 1:
                raise SpecError(
                    "vLLM's Kimi models cannot prefill over an fp8 cache with decode context parallelism and this "
                    "prefill backend; leave out --kv-cache-dtype or --decode-context-parallel-size"
                )
            return False
        # The batch decides where a prompt is chunked, and the expanded path rounds otherwise for each chunking.
        return not envs.VLLM_BATCH_INVARIANT

    def _specs(self, impl: Any) -> list[Spec]:
        options = {"prefixes": bool(self._prefixes), "fp8_queries": impl.supports_quant_query_input}
        kernels = Kernels(self.vllm_config.model_config.dtype, envs.VLLM_BATCH_INVARIANT, **options)
        heads = impl.num_heads * impl.dcp_world_size
        return kernels.latent(heads, impl.head_size, impl.kv_lora_rank, impl.kv_dtype, self.kv_cache_spec.block_size)

    @classmethod
    def get_cudagraph_support(cls, vllm_config: VllmConfig, kv_cache_spec: Any) -> AttentionCGSupport:
        """vLLM plans a prefill's context on the host, and under context parallelism drafts get a new table."""
        is_sharded = vllm_config.parallel_config.decode_context_parallel_size > 1
        return AttentionCGSupport.UNIFORM_SINGLE_TOKEN_DECODE if is_sharded else AttentionCGSupport.UNIFORM_BATCH

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: VllmConfig, kv_cache_spec: Any) -> int | None:
        takes_drafts = cls.get_cudagraph_support(vllm_config, kv_cache_spec) == AttentionCGSupport.UNIFORM_BATCH
        return max_decode_query_len(vllm_config) if takes_drafts else None

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> MlaStep:
        step = super().build(common_prefix_len, common_attn_metadata, fast_build)
        step.most_decode_queries = int(step.max_query_len)
        if step.num_prefills and step.num_decodes:
            step.most_decode_queries = min(step.most_decode_queries, self.reorder_batch_threshold)
        if not step.num_decodes:
            return step
        decode, offsets = step.decode, step.query_start_loc[: step.num_decodes + 1]
        if decode.dcp_tot_seq_lens is not None and step.most_decode_queries > 1:
            if step.causal:
                requests = offsets, decode.dcp_tot_seq_lens, decode.block_table
                step.sharded_drafts = token_by_token(self.vllm_config, *requests, step.num_decode_tokens)
        elif self._prefixes:
            step.prefixes = self._prefixes.fill(decode.seq_lens, decode.block_table, offsets)
        return step

    def update_draft_decode_metadata(self, metadata: MlaStep) -> None:
        """The drafter itself advances a step's buffers, and its prefixes stay true as the requests grow."""


class XqajitMlaImpl(LatentCache, MLACommonImpl):
    supports_pcp = False
    supports_dcp = can_return_lse_for_decode = supports_mtp_with_cp_non_trivial_interleave_size = True

    def __init__(self, **layer: Any) -> None:
        refuse(
            "XQAJIT_MLA", **{name: layer.get(name) for name in ("alibi_slopes", "sliding_window", "logits_soft_cap")}
        )
        super().__init__(**layer)
        self.init_latent_cache(MLA_CACHE_TYPES[self.kv_cache_dtype], fp8_generations=(9, 10))
        self._batch_invariant = envs.VLLM_BATCH_INVARIANT and "tokens"
        self._attend = LayerCall(process_engine(), _decode_parts, self._attention)
        # The layer selects its prefill backend next, by a setting of its own.
        config = get_current_vllm_config().attention_config
        config.mla_prefill_backend = config.mla_prefill_backend or MLAPrefillBackendEnum["XQAJIT"]

    def forward_mqa(
        self, q: Tensor | tuple[Tensor, Tensor], kv_c_and_k_pe_cache: Tensor, attn_metadata: MlaStep, layer: Any
    ) -> tuple[Tensor, Tensor | None]:
        result = self._attend(self.query_parts(q), self.attended(kv_c_and_k_pe_cache, layer), attn_metadata.decodes)
        return result if self.need_to_return_lse_for_decode else (result, None)

    def _attention(self, *stored: Tensor) -> Arguments:
        options = {"scale": self.scale, "v_size": self.kv_lora_rank, "batch_invariant": self._batch_invariant}
        return self.cache_arguments(*stored) | options | {"return_lse": self.need_to_return_lse_for_decode}
