"""`--for`: the kernels that an integration launches for a model."""

import inspect
from collections.abc import Callable
from importlib import import_module

from xqajit.errors import SpecError
from xqajit.jit.spec import Spec

# Each module has `specs(model, *, ...)`. Its keywords are the choices that mean something to that integration.
INTEGRATIONS = {
    "flash_attn": "xqajit.integrations.flash_attn.kernels",
    "sglang": "xqajit.integrations.sglang.kernels",
    "transformers": "xqajit.integrations.transformers.kernels",
    "vllm": "xqajit.integrations.vllm.kernels",
}


def launched_by(name: str) -> Callable[..., list[Spec]]:
    try:
        return import_module(INTEGRATIONS[name]).specs
    except ImportError as error:
        raise SpecError(f"the kernels for {name} cannot be listed without a package that is missing: {error}") from None


def choices_of(name: str) -> list[str]:
    return list(inspect.signature(launched_by(name)).parameters)[1:]
