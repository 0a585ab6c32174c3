"""XQAJIT, the backend for ordinary attention."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
)

from xqajit.errors import SpecError
from xqajit.integrations.serving.calls import process_engine
from xqajit.integrations.serving.kernels import Kernels
from xqajit.integrations.vllm.kernels import CACHE_TYPES, sharded
from xqajit.integrations.vllm.layer import LayerAttention, Step
from xqajit.integrations.vllm.prefixes import prefix_buffer
from xqajit.integrations.vllm.shards import Shards
from xqajit.integrations.vllm.spans import SpanBuffer
from xqajit.integrations.vllm.support import Supported, mark_compiled_graphs, refuse, takes_fp8_queries
from xqajit.jit.spec import Spec
from xqajit.ops.attention.sharing import two_fit
from xqajit.ops.cache_formats import FORMATS, NVFP4

_CAUSAL_BY_REQUEST = "XQAJIT cannot switch causality for each request, as a diffusion model does"


class XqajitBackend(Supported):
    supported_kv_cache_dtypes: ClassVar[list[str]] = list(CACHE_TYPES)
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_name() -> str:
        return "XQAJIT"

    @staticmethod
    def get_impl_cls() -> type["XqajitImpl"]:
        return XqajitImpl

    @staticmethod
    def get_builder_cls() -> type["XqajitBuilder"]:
        return XqajitBuilder

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return list(range(8, 512 + 1, 8))

    @classmethod
    def customize_spec(cls, spec: Any) -> Any:
        """With NVFP4, a block has one part for each head's keys and one for its values, each with its scales."""
        if not spec.kv_quant_mode.is_nvfp4:
            return spec
        if spec.head_size_v != spec.head_size:
            raise SpecError(f"an NVFP4 cache needs values of the keys' size, {spec.head_size}, not {spec.head_size_v}")
        FORMATS[NVFP4].check_head("head_size", spec.head_size)
        token_bytes = FORMATS[NVFP4].token_bytes(spec.head_size)
        return replace(spec, num_head_slots=2 * spec.num_kv_heads, state_content_bytes=token_bytes)

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in (AttentionType.DECODER, AttentionType.ENCODER_ONLY, AttentionType.ENCODER_DECODER)

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_mm_prefix(cls) -> bool:
        return not envs.VLLM_BATCH_INVARIANT  # a token sees only as much of its image as the batch has let in

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True


class XqajitBuilder(AttentionMetadataBuilder):
    """The kernels plan on the device, so any batch can replay a graph."""

    _cudagraph_support = AttentionCGSupport.ALWAYS

    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: VllmConfig, device: torch.device):
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        if vllm_config.model_config.is_diffusion:
            raise SpecError(_CAUSAL_BY_REQUEST)
        most_tokens = vllm_config.scheduler_config.max_num_batched_tokens
        self._spans = SpanBuffer(most_tokens, device) if vllm_config.model_config.is_mm_prefix_lm else None
        # The block size is settled only now, and the rank's device is the current one.
        layers = [vllm_config.compilation_config.static_forward_context[name] for name in layer_names]
        is_sharded = not layers[0].impl.is_encoder and layers[0].impl.dcp_world_size > 1 and kv_cache_spec.dcp_sharded
        self._shards = Shards(vllm_config, layers, device) if is_sharded else None
        self.supports_draft_decode_metadata_update = not is_sharded  # a drafter does not advance the ranks' shares
        shares = any(map(self._can_share, layers))
        self._prefixes = prefix_buffer(vllm_config, kv_cache_spec.block_size, device) if shares else None
        process_engine().preload(dict.fromkeys(spec for layer in layers for spec in self._specs(layer)))

    def _can_share(self, layer: Any) -> bool:
        group = layer.num_heads // layer.num_kv_heads * (self._shards.ranks if self._shards else 1)
        return not layer.impl.window and not layer.impl.is_encoder and two_fit(group, layer.head_size_v)

    def _specs(self, layer: Any) -> list[Spec]:
        impl, shares = layer.impl, self._prefixes is not None and self._can_share(layer)
        kernels = Kernels(layer.dtype, impl.batch_invariant, bool(self._spans), shares, fp8_queries=impl.fp8_queries)
        heads = layer.num_heads, layer.num_kv_heads, layer.head_size, layer.head_size_v
        if impl.is_encoder:
            return kernels.packed(*heads)
        cache = impl.kv_dtype, self.kv_cache_spec.block_size
        return sharded(kernels, self._shards.ranks, *heads, *cache) if self._shards else kernels.paged(*heads, *cache)

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> Step:
        batch = common_attn_metadata
        if isinstance(batch.causal, torch.Tensor):
            raise SpecError(_CAUSAL_BY_REQUEST)
        step = Step(
            query_start_loc=batch.query_start_loc[: batch.num_reqs + 1],
            max_query_len=int(batch.max_query_len),
            seq_lens=self._shards.lengths(batch) if self._shards else batch.seq_lens[: batch.num_reqs],
            block_table=batch.block_table_tensor[: batch.num_reqs],
            slot_mapping=batch.slot_mapping,
            causal=batch.causal,
            mm_prefix_range=self._spans.fill(batch) if self._spans and batch.causal else None,
        )
        if self._prefixes and not (self._shards and step.max_query_len > 1):  # those lengths lack the queries
            step.prefixes = self._prefixes.fill(step.seq_lens, step.block_table, step.query_start_loc)
        return step

    def build_for_cudagraph_capture(self, common_attn_metadata: CommonAttentionMetadata) -> Step:
        step = self.build(0, common_attn_metadata)
        if self._spans and step.causal:
            step.mm_prefix_range = self._spans.for_capture(common_attn_metadata)
        return step

    def update_draft_decode_metadata(self, metadata: Step) -> None:
        """The drafter itself advances a step's buffers, and its prefixes stay true as the requests grow."""


class XqajitImpl(LayerAttention, AttentionImpl):
    supports_dcp = can_return_lse_for_decode = supports_mtp_with_cp_non_trivial_interleave_size = True

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,  # vLLM passes that layer's cache, and skips the update
        sinks: torch.Tensor | None = None,
        **others: Any,
    ) -> None:
        refuse("XQAJIT", **others)
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads
        is_encoder = attn_type == AttentionType.ENCODER_ONLY
        reads_only_cache = not is_encoder and self.dcp_world_size == 1  # the step's own keys are 16-bit
        generations = (9, 10) if head_size <= 256 and alibi_slopes is None else (10,)  # FlashAttention 3's limits
        rounds = takes_fp8_queries(CACHE_TYPES[kv_cache_dtype], generations)
        self.supports_quant_query_input = reads_only_cache and rounds
        mark_compiled_graphs(get_current_vllm_config())
        super().__init__(
            engine=process_engine(),
            head_size=head_size,
            scale=float(scale),
            kv_cache_dtype=kv_cache_dtype,
            is_encoder=is_encoder,
            fp8_queries=self.supports_quant_query_input,
            window=sliding_window,
            softcap=logits_soft_cap or None,  # vLLM turns it off with 0 too
            sinks=sinks,
            alibi_slopes=None if alibi_slopes is None else torch.tensor(alibi_slopes, dtype=torch.float32),
            batch_invariant=envs.VLLM_BATCH_INVARIANT,
        )
