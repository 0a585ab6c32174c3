"""FlashAttention 3's module: the calls of `flash_attn`, with that release's positional order and results."""

from collections.abc import Callable
from typing import Any

from xqajit.errors import InputError
from xqajit.integrations import flash_attn
from xqajit.integrations.flash_attn import flash_attn_combine, get_scheduler_metadata
from xqajit.integrations.flash_attn.attend import Result

__all__ = [
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
]


def _reordered(function: Callable[..., Result], order: str) -> Callable[..., Result]:
    names = order.split()

    def call(*positional: Any, **keywords: Any) -> Result:
        if len(positional) > len(names):
            raise InputError(f"{function.__name__} takes at most {len(names)} positional arguments: {', '.join(names)}")
        results = function(**dict(zip(names, positional, strict=False)), **keywords)
        return results[:2] if isinstance(results, tuple) else results  # This release has no dropout, and no mask of it.

    call.__name__ = call.__qualname__ = function.__name__
    call.__doc__ = f"{function.__doc__}\n\nThe positional order is {', '.join(names)}."
    return call


_DESCALES, _LOCAL = "q_descale k_descale v_descale", "window_size attention_chunk softcap"
_OPTIONS = f"softmax_scale causal qv {_DESCALES} {_LOCAL} num_splits pack_gqa deterministic sm_margin return_attn_probs"

flash_attn_func = _reordered(flash_attn.flash_attn_func, f"q k v {_OPTIONS}")
flash_attn_varlen_func = _reordered(
    flash_attn.flash_attn_varlen_func,
    f"q k v cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k seqused_q seqused_k {_OPTIONS}",
)
flash_attn_qkvpacked_func = _reordered(
    flash_attn.flash_attn_qkvpacked_func,
    f"qkv softmax_scale causal {_DESCALES} {_LOCAL} deterministic num_heads_q sm_margin return_attn_probs",
)
flash_attn_with_kvcache = _reordered(
    flash_attn.flash_attn_with_kvcache,
    "q k_cache v_cache k v qv rotary_cos rotary_sin cache_seqlens cache_batch_idx cache_leftpad page_table "
    f"cu_seqlens_q cu_seqlens_k_new max_seqlen_q rotary_seqlens {_DESCALES} softmax_scale causal {_LOCAL} "
    "rotary_interleaved scheduler_metadata num_splits pack_gqa sm_margin return_softmax_lse",
)
