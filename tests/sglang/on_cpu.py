"""Importing this makes SGLang's CUDA wheel run on its CPU platform. Attention's kernels then run on the emulator.

As a program, it is `sglang serve`. Each process that the server spawns imports it again.
"""

import ctypes
import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import tests.sglang.loopback

os.environ |= {"SGLANG_USE_CPU_ENGINE": "1", "CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
os.environ |= {"TORCHDYNAMO_DISABLE": "1", "SGLANG_CACHE_DIR": str(Path(__file__).parents[2] / "build" / "sglang")}

import torch
from transformers.utils import is_torchvision_available

import tests.triton_masks  # noqa: F401


class Missing(ModuleType):
    """Stands for a compiled package, and for everything in it. Only a call fails."""

    PACKAGES = "sgl_kernel", "torchvision"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Missing(f"{self.__name__}.{name}")

    def __call__(self, *arguments, **options):
        raise NotImplementedError(f"{self.__name__} needs a GPU")

    @classmethod
    def find_spec(cls, name, path, target=None):
        return ModuleSpec(name, cls, is_package=True) if name.split(".")[0] in cls.PACKAGES else None

    create_module = staticmethod(lambda spec: Missing(spec.name))
    exec_module = staticmethod(lambda module: None)


is_torchvision_available()  # transformers keeps this answer, and so never meets the stand-in.
sys.meta_path.append(Missing)
_CALLS_TORCHVISION = "sglang.srt.multimodal.exact_gpu_image_preprocess"
sys.modules[_CALLS_TORCHVISION] = Missing(_CALLS_TORCHVISION)

# A drafter's bookkeeping has Triton kernels for XPU, which the interpreter can run.
for _module in ("cache_locs", "eagle", "spec_tree"):
    vars(import_module(f"sglang.kernels.ops.speculative.{_module}")).update(_is_cpu=False, _is_xpu=True)
import_module("sglang.srt.mem_cache.allocation")._is_cpu = False


def _move_slots(buffers, slot_bytes, targets, sources):
    for buffer, size in zip(buffers.tolist(), slot_bytes.tolist(), strict=True):
        count = 1 + int(max(targets.max(), sources.max()))
        slots = torch.frombuffer((ctypes.c_uint8 * (count * size)).from_address(buffer), dtype=torch.uint8)
        slots.view(count, size)[targets] = slots.view(count, size)[sources]


import_module("sglang.kernels.ops.kvcache.cache_move").copy_all_layer_kv_cache_cpu = _move_slots

if __name__ == "__main__":
    from sglang.cli.main import main

    main()
