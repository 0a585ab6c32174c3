"""Registers an op with torch's dispatcher, as `torch.library.custom_op` would.

That one reads the whole schema again in every call of an op that writes, which takes many times as long as our call.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves

_LIBRARY = torch.library.Library("xqajit", "FRAGMENT")


def register(name: str, schema: str, launch: Callable[..., Any], trace: Callable[..., Any]) -> None:
    """Registers a torch op's implementations.

    Both get the arguments by position, without the trailing ones that have their defaults.
    """
    _LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    op = getattr(torch.ops.xqajit, name).default
    written = [at for at, argument in enumerate(op._schema.arguments) if argument.alias_info]

    def write(*values: Any) -> Any:
        # So that autograd notices if it has saved one of them for a backward pass.
        for at in written:
            if at < len(values) and values[at] is not None:
                torch.autograd.graph.increment_version(values[at])
        return launch(*values)

    _LIBRARY.impl(name, torch._disable_dynamo(write if written else launch), "CompositeExplicitAutograd")
    torch.library.register_fake(op, trace, lib=_LIBRARY)
    autograd = partial(_refuse_backward, op) if op._schema.returns else torch.library.fallthrough_kernel
    _LIBRARY.impl(name, autograd, "Autograd")


def _refuse_backward(op: Any, *values: Any) -> Any:
    """Makes a backward pass raise. Left to itself, torch would only warn, and give no gradient."""
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*values):
        return _WithoutGradient.apply(op, partial(op, *values), *tree_leaves(values))
    with torch._C._AutoDispatchBelowAutograd():
        return op(*values)


class _WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, op: Any, call: Callable[[], Any], *_inputs: Any) -> Any:
        context.op = op
        return call()

    @staticmethod
    def backward(context: Any, *_gradients: Any) -> NoReturn:
        raise RuntimeError(f"{context.op} has no gradient: xqajit's ops are for inference")
