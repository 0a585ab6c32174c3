"""What a model and its cache type require of vLLM's blocks. vLLM asks a backend's class, and gives it no config."""

from typing import Any

from vllm.config import VllmConfig
from vllm.v1.attention.backend import subclass_attention_backend_with_overrides
from vllm.v1.kv_cache_interface import KVCacheLayout

from xqajit.integrations.vllm.kernels import BLOCK_SIZES, HYBRID_PAGE
from xqajit.ops.cache_formats import NVFP4


def fitted_backend(config: VllmConfig, backend: Any, kv_cache_dtype: str) -> Any:
    answers: dict[str, Any] = {}
    if config.model_config.is_hybrid:
        answers["get_supported_kernel_block_sizes"] = staticmethod(lambda spec=None: _hybrid_pages(config, spec))
    if kv_cache_dtype == NVFP4:  # a head's scales follow its values, so its part of a block must be contiguous
        layouts = tuple(layout for layout in KVCacheLayout if layout.is_block_contiguous)
        answers["supported_kv_cache_layouts"] = staticmethod(lambda: layouts)
    return subclass_attention_backend_with_overrides("Fitted", backend, answers) if answers else backend


def _hybrid_pages(config: VllmConfig, spec: Any) -> list[int]:
    """vLLM first rounds a block up to whole pages. Once it has a layout, it splits only blocks that lie end to end."""
    cache = config.cache_config
    if spec is None or cache.kv_cache_layout is None:
        return [HYBRID_PAGE]
    can_split = cache.get_resolved_kv_cache_layout().is_layer_compact and spec.page_size_padded is None
    return [HYBRID_PAGE] if can_split else list(BLOCK_SIZES)
