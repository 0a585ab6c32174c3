"""vLLM's entry point. Every vLLM process loads it, so it imports xqajit only once one of its backends is selected."""

import logging
from enum import Enum
from importlib import import_module
from typing import Any

_ATTENTION = "vllm.v1.attention.backends.registry", "AttentionBackendEnum"
_PREFILL = "vllm.v1.attention.backends.mla.prefill.registry", "MLAPrefillBackendEnum"
_BACKENDS = (
    (*_ATTENTION, "XQAJIT", "xqajit.integrations.vllm.backend.XqajitBackend"),
    (*_ATTENTION, "XQAJIT_MLA", "xqajit.integrations.vllm.mla.XqajitMlaBackend"),
    (*_ATTENTION, "XQAJIT_MLA_SPARSE", "xqajit.integrations.vllm.mla_sparse.XqajitSparseBackend"),
    (*_PREFILL, "XQAJIT", "xqajit.integrations.vllm.mla_prefill.XqajitMlaPrefill"),
)


def register() -> None:
    try:
        _prepare_after_loading()
        for backend in _BACKENDS:
            _member(*backend)
    except (ImportError, AttributeError, TypeError) as error:  # vLLM would stop, whichever backend was selected
        logging.getLogger(__name__).warning("xqajit's backends need vLLM 0.33, and are not registered: %s", error)


def _prepare_after_loading() -> None:
    """vLLM has no hook between loading its models and planning their caches, but it settles the block size there."""
    platform: Any = type(import_module("vllm.platforms").current_platform)
    settle = platform.update_block_size_for_backend

    def prepare_and_settle(config: Any) -> None:
        selected = config.attention_config.backend, *(config.attention_config.backend_per_kind or {}).values()
        for_drafter = config.speculative_config and config.speculative_config.attention_backend
        if (for_model := any(map(_is_ours, selected))) or _is_ours(for_drafter):
            import_module("xqajit.integrations.vllm.startup").prepare(config, only_drafter=not for_model)
        settle(config)

    if settle.__module__ != __name__:
        platform.update_block_size_for_backend = staticmethod(prepare_and_settle)


def _is_ours(backend: Enum | None) -> bool:
    return backend is not None and backend.name.startswith("XQAJIT")


def _member(module: str, registry: str, name: str, path: str) -> Enum:
    backends: Any = getattr(import_module(module), registry)
    if name not in backends.__members__:
        # A spawned engine or worker unpickles its config before it loads plugins, so unpickling must register.
        backends.register(name, path).__reduce_ex__ = lambda protocol: (_member, (module, registry, name, path))
    return backends[name]
