"""What the dense and the sparse MLA backend share."""

from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config

from xqajit.integrations.serving.calls import Arguments, LayerCall, process_engine
from xqajit.integrations.vllm.support import mark_compiled_graphs, takes_fp8_queries
from xqajit.ops.append import append_mla
from xqajit.ops.cache_formats import RECORDS


class LatentCache:
    """The part of a layer's implementation that writes and describes its cache."""

    def init_latent_cache(self, kv_dtype: str | None, fp8_generations: tuple[int, ...]) -> None:
        mark_compiled_graphs(config := get_current_vllm_config())
        # The result for an fp8 q is bfloat16, and vLLM's batch-invariant backend for such a cache keeps q as it is.
        may_round = config.model_config.dtype == torch.bfloat16 and not envs.VLLM_BATCH_INVARIANT
        self.supports_quant_query_input = may_round and takes_fp8_queries(kv_dtype, fp8_generations)
        self.kv_dtype, self._has_scale = kv_dtype, kv_dtype not in (None, RECORDS)
        self._append = LayerCall(process_engine(), append_mla, self.cache_arguments)

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,  # says that k_scale is 1
    ) -> None:
        if not kv_cache.numel():  # vLLM is measuring its memory
            return
        slots = slot_mapping.flatten()
        tokens = slots.shape[0]
        if k_pe.shape[0] != tokens:  # padded for a piecewise graph
            kv_c_normed, k_pe = kv_c_normed[:tokens], k_pe[:tokens]
        self._append({"latent": kv_c_normed, "k_rope": k_pe.squeeze(1), "slots": slots}, self.stored(kv_cache, k_scale))

    def stored(self, kv_cache: Tensor, kv_scale: Tensor) -> tuple[Tensor, ...]:
        """Returns the layer's own tensors, as `cache_arguments` takes them."""
        return (kv_cache, kv_scale) if self._has_scale else (kv_cache,)

    def attended(self, kv_cache: Tensor, layer: Any) -> tuple[Tensor, ...]:
        stored = self.stored(kv_cache, layer._k_scale)
        return (*stored, layer._q_scale) if self.supports_quant_query_input else stored

    def cache_arguments(self, kv_cache: Tensor, *scales: Tensor) -> Arguments:
        named_scales = dict(zip(("kv_scale", "q_scale"), scales, strict=False))
        return {"kv_cache": kv_cache, "kv_dtype": self.kv_dtype} | named_scales

    @staticmethod
    def query_parts(q: Tensor | tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        return {"q": q[0], "q_rope": q[1]} if isinstance(q, tuple) else {"q": q}
