"""Importing this lets Triton's interpreter run vLLM's own kernels, which model runner V2 needs for every step."""

import sys
from importlib import import_module

import torch
import triton.language
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction

import tests.triton_masks  # noqa: F401


def constant_parameters(kernel):
    return [name for name, kind in kernel.fn.__annotations__.items() if "constexpr" in str(kind)]


InterpretedFunction.constexprs = property(constant_parameters)  # vLLM reads it, and only a compiled kernel has it
Autotuner.run = lambda tuner, *arguments, **named: tuner.fn.run(*arguments, **named, **tuner.configs[0].all_kwargs())
torch.cuda.get_device_capability = lambda *device: (8, 0)  # vLLM's kernels ask when they are imported

# A name that is bound at import, as in `exp = tl.exp`, escapes the interpreter's replacements.
import_module("vllm.third_party.flash_linear_attention.ops")
for module in [module for name, module in sys.modules.items() if "flash_linear_attention" in name]:
    for name in vars(module).keys() & {"exp", "exp2", "log", "log2"}:
        setattr(module, name, lambda x, name=name: getattr(triton.language, name)(x))
