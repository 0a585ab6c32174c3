"""A sparse layer's indexer on xqajit's kernels. It fills vLLM's top-k buffer with slots, and not positions."""

import inspect
from functools import cache, wraps
from importlib import import_module
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from vllm import envs
from vllm.compilation.breakable_cudagraph import eager_break_during_capture
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers import sparse_attn_indexer as vllms
from vllm.platforms import current_platform
from vllm.utils import deep_gemm

from xqajit.errors import SpecError
from xqajit.integrations.serving.calls import LayerCall, process_engine
from xqajit.integrations.vllm.support import class_path
from xqajit.ops.indexer import append_index, index_scores, top_slots

_CUDA_MODEL = "vllm.models.deepseek_v32.attention"
_KNOWN = f"{_CUDA_MODEL}.DeepseekV32Indexer", "vllm.model_executor.models.deepseek_v2.Indexer"
_living: WeakSet["LayerIndexer"] = WeakSet()


class LayerIndexer:
    # The layer that attends to the slots, whose table they must come from. Its builder fills these in.
    attention_name: str
    attention_page_size: int

    def __init__(self, indexer: Any) -> None:
        if (kind := class_path(indexer)) not in _KNOWN:
            raise SpecError(f"XQAJIT_MLA_SPARSE serves the indexer of DeepSeek V3.2 and GLM-5, and not {kind}")
        self.heads, self.size, self._name = indexer.n_head, indexer.head_dim, indexer.k_cache.prefix
        k, engine = indexer.topk_tokens, process_engine()
        self._append = LayerCall(engine, append_index, lambda cache: {"k_cache": cache})
        self._score = LayerCall(engine, index_scores, lambda cache: {"k_cache": cache})
        self._choose = LayerCall(engine, top_slots, lambda: {"k": k, "page_size": self.attention_page_size})
        _living.add(self)
        _divert_vllms_indexer()

    def __call__(self, cache: Tensor, q: Tensor, new_keys: Tensor | None, weights: Tensor, slots: Tensor) -> None:
        steps, most_bytes = get_forward_context().attn_metadata, envs.VLLM_SPARSE_INDEXER_MAX_LOGITS_MB << 20
        if not isinstance(steps, dict):  # vLLM is measuring its memory
            q.new_empty(most_bytes, dtype=torch.uint8)
            return
        step, attention = steps[self._name], steps[self.attention_name]
        if new_keys is not None:
            self._append({"k": new_keys[: len(step.slot_mapping)], "slots": step.slot_mapping}, (cache,))
        most_rows = max(1, most_bytes // (4 * step.block_table.shape[1] * cache.shape[1]))
        for (rows, keys), (_, latents) in zip(step.parts(most_rows), attention.parts(most_rows), strict=True):
            scores = self._score({"q": q[rows], "weights": weights[rows]}, (cache,), keys)
            self._choose({"scores": scores, "out": slots[rows]}, (), latents)
            del scores  # so that the next part's take their memory


def use_float_scales(other_layers: list[Any]) -> None:
    """On sm_10x vLLM's CUDA model would fill the index cache with exponent bytes for DeepGEMM. It has both formats."""
    if not deep_gemm.mqa_logits_use_mx_scales():
        return
    if any(layer.get_attn_backend().is_sparse() for layer in other_layers):
        raise SpecError(
            "on this GPU, all sparse layers of a process must have one backend; "
            'give XQAJIT_MLA_SPARSE to both --attention-backend and "attention_backend" in --speculative-config'
        )
    writer: Any = import_module("vllm.models.deepseek_v32.common.kernels")
    writer.mqa_logits_use_mx_scales = lambda: not _living and deep_gemm.mqa_logits_use_mx_scales()


@cache
def _divert_vllms_indexer() -> torch.library.Library:
    """vLLM has no backends for this step. Its CUDA model calls a function, and its general one a custom op."""
    original = vllms.sparse_attn_indexer
    names = list(inspect.signature(original).parameters)

    @eager_break_during_capture
    @wraps(original)
    def indexer(*positional: Any, **keywords: Any) -> Tensor:
        given = dict(zip(names, positional, strict=False)) | keywords
        layer_name = vllms._resolve_layer_name(given["k_cache_prefix"])
        ours = getattr(get_forward_context().no_compile_layers[layer_name], "xqajit_indexer", None)
        if ours is None:  # of a drafter with another backend
            return original(*positional, **keywords)
        new_keys = None if given["skip_k_cache_insert"] else given["k"]
        ours(given["kv_cache"], given["q_quant"], new_keys, given["weights"], given["topk_indices_buffer"])
        return given["topk_indices_buffer"]

    import_module(_CUDA_MODEL).sparse_attn_indexer = indexer  # type: ignore[attr-defined]
    library = torch.library.Library("vllm", "IMPL")  # the override lasts as long as this object
    library.impl("sparse_attn_indexer", indexer, current_platform.dispatch_key, allow_override=True)
    return library
