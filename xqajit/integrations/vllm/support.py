"""What all backends declare, and so what vLLM refuses at start-up."""

from typing import Any

import torch
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.platforms.interface import DeviceCapability
from vllm.v1.attention.backend import AttentionBackend

from xqajit import __version__
from xqajit.errors import SpecError
from xqajit.integrations.vllm.kernels import BLOCK_SIZES

logger = init_logger("vllm.xqajit")  # vLLM shows only the loggers below its own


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
    def supports_dcp(cls) -> bool:
        """Under batch invariance, a token's bits would depend on which of its keys came in its own step."""
        return super().supports_dcp() and not envs.VLLM_BATCH_INVARIANT

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str | None, *others: Any, **named: Any
    ) -> str | None:
        if kv_cache_dtype in ("float16", "bfloat16") and getattr(torch, kv_cache_dtype) != dtype:
            return f"a 16-bit cache must have the model's type, {dtype}, and not {kv_cache_dtype}"
        return None


def most_requests(config: VllmConfig) -> int:
    """A graph may be padded beyond `max_num_seqs`."""
    return max(config.scheduler_config.max_num_seqs, config.compilation_config.max_cudagraph_capture_size or 0)


def class_path(instance: object) -> str:
    return f"{type(instance).__module__}.{type(instance).__name__}"


def gpu_generation() -> int | None:
    capability = current_platform.get_device_capability()
    return capability and capability.major


def takes_fp8_queries(kv_dtype: str | None, generations: tuple[int, ...]) -> bool:
    """vLLM's default backends round q to e4m3 over such a cache on these generations of GPU, and ours follow them."""
    config = get_current_vllm_config()
    scheme = getattr(config.quant_config, "kv_cache_scheme", None) or {}
    has_one_scale = scheme.get("strategy") != "attn_head"  # the kernels take one scale for all of q
    is_wanted = not config.attention_config.disable_flashinfer_q_quantization
    return kv_dtype == "float8_e4m3" and gpu_generation() in generations and has_one_scale and is_wanted


def mark_compiled_graphs(config: VllmConfig) -> None:
    """Our layers decide some of what torch.compile traces, so vLLM must not reuse another release's cached graphs."""
    if isinstance(config.additional_config, dict):  # it is part of that cache's key
        config.additional_config["xqajit"] = __version__


def refuse(backend: str, **options: Any) -> None:
    """Refuses the options that a model passes to its layers and that no declaration to vLLM covers."""
    if given := [name for name, value in options.items() if value is not None]:
        raise SpecError(f"the model's attention needs {', '.join(given)}, which {backend} does not have")
