"""Importing this lets Triton's interpreter run vLLM's own kernels, which model runner V2 needs for every step."""

import sys
from importlib import import_module

import torch
import triton.language
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder


def with_boolean_mask(access, position):
    """`scalar & tensor` gives an integer mask there, which the interpreter then rejects."""

    def call(builder, *arguments, **named):
        arguments[position].data = arguments[position].data.astype(bool)
        return access(builder, *arguments, **named)

    return call


def constant_parameters(kernel):
    return [name for name, kind in kernel.fn.__annotations__.items() if "constexpr" in str(kind)]


InterpreterBuilder.create_masked_load = with_boolean_mask(InterpreterBuilder.create_masked_load, 1)
InterpreterBuilder.create_masked_store = with_boolean_mask(InterpreterBuilder.create_masked_store, 2)
InterpretedFunction.constexprs = property(constant_parameters)  # vLLM reads it, and only a compiled kernel has it
Autotuner.run = lambda tuner, *arguments, **named: tuner.fn.run(*arguments, **named, **tuner.configs[0].all_kwargs())
torch.cuda.get_device_capability = lambda *device: (8, 0)  # vLLM's kernels ask when they are imported

# A name that is bound at import, as in `exp = tl.exp`, escapes the interpreter's replacements.
import_module("vllm.third_party.flash_linear_attention.ops")
for module in [module for name, module in sys.modules.items() if "flash_linear_attention" in name]:
    for name in vars(module).keys() & {"exp", "exp2", "log", "log2"}:
        setattr(module, name, lambda x, name=name: getattr(triton.language, name)(x))
