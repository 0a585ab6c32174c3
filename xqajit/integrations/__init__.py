"""Adapters for other libraries. Each one is imported when it is first used."""

from importlib import import_module
from types import ModuleType

_ADAPTERS = ("flash_attn", "flash_attn_interface", "flash_mla", "flashinfer", "onnx", "torch", "transformers")


def __getattr__(name: str) -> ModuleType:
    if name not in _ADAPTERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
