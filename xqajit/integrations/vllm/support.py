"""What all backends declare, and so what vLLM refuses at start-up."""

from typing import Any

import torch
from vllm.platforms.interface import DeviceCapability
from vllm.v1.attention.backend import AttentionBackend

from xqajit.errors import SpecError
from xqajit.integrations.vllm.kernels import BLOCK_SIZES


class Supported(AttentionBackend):
    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[int]:
        """Lists the block sizes, since `MultipleOf` has no upper limit.

        vLLM splits a larger block into one of these.
        """
        return list(BLOCK_SIZES)

    @classmethod
    def supports_compute_capability(cls, capability: DeviceCapability) -> bool:
        return capability.major >= 8

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str | None, *others: Any, **named: Any
    ) -> str | None:
        if kv_cache_dtype in ("float16", "bfloat16") and getattr(torch, kv_cache_dtype) != dtype:
            return f"a 16-bit cache must have the model's type, {dtype}, and not {kv_cache_dtype}"
        return None


def refuse(backend: str, **options: Any) -> None:
    """Refuses the options that a model passes to its layers and that no declaration to vLLM covers."""
    if given := [name for name, value in options.items() if value is not None]:
        raise SpecError(f"the model's attention needs {', '.join(given)}, which {backend} does not have")
