"""Routes a model's recurrent layers to our kernels.

transformers has no registry for them: a layer calls functions of its model's Python module by name. So those names get
a switch, which a layer turns on while it runs if its model has our attention implementation. Other models of the same
family keep transformers' functions.
"""

import sys
import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from transformers import PreTrainedModel

from xqajit.integrations.torch import handle
from xqajit.integrations.transformers.names import BATCHING_NAME, NAME
from xqajit.integrations.transformers.recurrent_steps import RECURRENCES, STEPS
from xqajit.jit.engine import Engine


class _Running(threading.local):
    is_ours = False


_running = _Running()
_engine: str | None = None


def serve_new_models(engine: Engine | None) -> None:
    global _engine
    _engine = None if engine is None else handle(engine)
    _watch_new_models()


@cache
def _watch_new_models() -> None:
    def on_new_part(parent: torch.nn.Module, _name: str, part: torch.nn.Module | None) -> None:
        if isinstance(parent, PreTrainedModel) and part is not None and _is_ours(getattr(parent, "config", None)):
            route_layers(part, parent.config)

    torch.nn.modules.module.register_module_module_registration_hook(on_new_part)


def route_layers(module: torch.nn.Module, config: Any) -> None:
    config = module.config if isinstance(module, PreTrainedModel) else config
    code = sys.modules[type(module).__module__]
    has_convolution = any(isinstance(part, torch.nn.Conv1d) for part in module.children())
    if has_convolution and RECURRENCES.keys() & vars(code).keys() and not hasattr(module, "_xqajit_route"):
        _add_switches(code)
        vars(module)["_xqajit_route"] = route = _Route(config)
        module.register_forward_pre_hook(route.enter)
        module.register_forward_hook(route.leave, always_call=True)
    for part in module.children():
        route_layers(part, config)


def _is_ours(config: Any) -> bool:
    return getattr(config, "_attn_implementation", None) in (NAME, BATCHING_NAME)


class _Route:
    def __init__(self, config: Any) -> None:
        self.config = config

    def enter(self, *_: Any) -> None:
        _running.is_ours = _is_ours(self.config)

    def leave(self, *_: Any) -> None:
        _running.is_ours = False


@cache
def _add_switches(code: Any) -> None:
    for name in STEPS.keys() & vars(code).keys():
        setattr(code, name, _switch(getattr(code, name), STEPS[name]))


def _switch(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(theirs)
    def switch(*arguments: Any, **options: Any) -> Any:
        if _running.is_ours and not _needs_theirs(arguments, options):
            result = ours(_engine, *arguments, **options)
            if result is not NotImplemented:
                return result
        return theirs(*arguments, **options)

    return switch


def _needs_theirs(arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """The kernels record no gradients, and transformers packs sequences only for training."""
    tensors = [each for each in (*arguments, *options.values()) if isinstance(each, torch.Tensor)]
    is_packed = options.get("cu_seqlens") is not None or options.get("seq_idx") is not None
    return is_packed or (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))
