"""SGLang's entry point. Every SGLang process loads it, so it stands outside the package and only registers names."""

import logging
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

NAME = "xqajit"
RELEASE = "1.0"  # The backend relies on parts of SGLang that are not public.
_PACKAGE = "xqajit.integrations.sglang"
_FLAGS = [f"{phase}attention_backend" for phase in ("", "prefill_", "decode_", "speculative_draft_")]
_STEPS = "handle_model_specific_adjustments", "handle_speculative_decoding", "validate_training_free_loop"


def register() -> None:
    try:
        _register()
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        logging.getLogger(__name__).warning("%s It is not registered: %s", _refusal() or "xqajit met an error.", error)


def _register() -> None:
    """The names come last. After a failure SGLang then refuses the flag, and does not serve it by halves."""
    from sglang.srt.arg_groups import choices
    from sglang.srt.layers.attention.attention_registry import register_attention_backend

    if not _refusal():  # Another release might call a hook in another way, whichever backend was selected.
        from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook

        for name in _STEPS:
            register_resolution_hook(name)(partial(_resolve, name))
        choices.add_chunked_prefix_cache_attention_backend(NAME)
        choices.add_deterministic_attention_backend_choices([NAME])
        choices.add_radix_supported_deterministic_attention_backend_choices([NAME])
    register_attention_backend(NAME)(_create)
    choices.add_attention_backend_choices([NAME])


def _refusal() -> str | None:
    version = str(getattr(import_module("sglang"), "__version__", "of an unknown release"))
    if version.startswith(f"{RELEASE}."):
        return None
    return f"xqajit's backend is tested with SGLang {RELEASE}, and this is SGLang {version}."


def _resolve(name: str, arguments: Any, step: Callable[[Any], None]) -> None:
    if any(getattr(arguments, flag, None) == NAME for flag in _FLAGS):
        getattr(import_module(f"{_PACKAGE}.settings"), name)(arguments, step)
    else:
        step(arguments)


def _create(runner: Any) -> Any:
    if refusal := _refusal():
        raise RuntimeError(f"{refusal} Install SGLang {RELEASE}, or select another attention backend.")
    return import_module(f"{_PACKAGE}.creation").create_backend(runner)
