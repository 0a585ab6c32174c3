"""FlashInfer's decode and context functions on our kernel, so that switching is a change of import."""

from xqajit.integrations.flashinfer.trtllm import trtllm_batch_context_with_kv_cache, trtllm_batch_decode_with_kv_cache
from xqajit.integrations.flashinfer.xqa import xqa_batch_decode_with_kv_cache

__all__ = ["trtllm_batch_context_with_kv_cache", "trtllm_batch_decode_with_kv_cache", "xqa_batch_decode_with_kv_cache"]
