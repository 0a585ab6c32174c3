"""What a rank does once its models are loaded, and before vLLM plans their caches."""

from collections import Counter
from typing import Any

from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.mamba.abstract import MambaBase

from xqajit.integrations.vllm import recurrent_layers
from xqajit.integrations.vllm.blocks import fitted_backend
from xqajit.integrations.vllm.support import Supported, logger, mark_compiled_graphs


def prepare(config: VllmConfig, only_drafter: bool = False) -> None:
    layers = get_layers_from_vllm_config(config, AttentionLayerBase)
    attention = [layer for layer in layers.values() if not isinstance(layer, MambaBase)]
    ours = [layer for layer in attention if issubclass(layer.get_attn_backend(), Supported)]
    others = [layer for layer in attention if layer not in ours]
    if not only_drafter:
        mark_compiled_graphs(config)
        recurrent_layers.take_over(config, [layer for layer in layers.values() if isinstance(layer, MambaBase)])
        _report(others)
    if any(hasattr(layer, "xqajit_indexer") for layer in ours):
        from xqajit.integrations.vllm.indexer import use_float_scales

        use_float_scales(others)
    fitted: dict[Any, Any] = {}  # vLLM groups its layers by their backend's class
    for layer in ours:
        if hasattr(layer, "attn_backend"):
            kind = layer.attn_backend, layer.kv_cache_dtype
            layer.attn_backend = fitted.setdefault(kind, fitted_backend(config, *kind))


def _report(others: list[Any]) -> None:
    """vLLM does not say when it passes over the backend that the user named."""
    kinds = Counter((layer.is_draft_layer, layer.get_attn_backend().get_name()) for layer in others)
    for (is_draft, backend), count in kinds.items():
        if is_draft:
            way_out = 'To use xqajit there, set "attention_backend" in --speculative-config.'
            logger.warning(
                "xqajit does not serve %d of the drafter's layers, which run on %s. %s", count, backend, way_out
            )
        else:
            cause = "The model's own code or --attention-config chooses that, whatever --attention-backend says."
            logger.warning("xqajit does not serve %d of the model's layers, which run on %s. %s", count, backend, cause)
