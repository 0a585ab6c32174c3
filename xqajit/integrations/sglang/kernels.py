"""The kernels that the backend launches, for `xqajit warm --for sglang`, and the caches that it serves."""

from collections.abc import Sequence
from typing import Any

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.integrations.serving.kernels import Kernels
from xqajit.jit.spec import Spec
from xqajit.models import Layer, Model

PAGE_SIZES = [2**bits for bits in range(13)]  # those of SGLang's kernel that fills a page table
_FEATURES = "batch_invariant", "draft_mask"


def specs(
    model: Model,
    *,
    tp: int = 1,
    dtype: Any = None,
    kv_dtype: Any = None,
    page_size: Any = 1,
    features: Sequence[str] = (),
) -> list[Spec]:
    """Returns what one of `tp` ranks loads.

    The feature "batch_invariant" adds the kernels of deterministic inference, and "draft_mask" those of draft trees.
    """
    layers = [layer.shard(tp) for layer in dict.fromkeys(model.layers) if layer.kind in ("gqa", "mla")]
    if not layers:
        raise SpecError(f"a {model.family} model has no attention, so SGLang launches none of our kernels for it")
    if any(layer.top_k for layer in layers):
        raise SpecError(f"SGLang runs the sparse layers of {model.family} on a backend of its own; leave out --for")
    if unused := [name for name in features if name not in _FEATURES]:
        raise SpecError(f"SGLang has no use for the feature {unused[0]!r}; it takes {' and '.join(_FEATURES)}")
    if kv_dtype is not None and dtypes.name_of(kv_dtype) not in (*dtypes.HALVES, *dtypes.FP8):
        raise SpecError(f"kv_dtype={kv_dtype!r} is not served in SGLang, where a cache is 16-bit or fp8")
    require_page_size(page_size)
    modes = (False, True) if "batch_invariant" in features else (False,)

    def of_layer(layer: Layer, invariant: bool, stored: Any) -> list[Spec]:
        # SGLang ignores some models' windows, so any layer may share.
        trees = "draft_mask" in features
        kernels = Kernels(dtype or model.dtype, invariant, layer.image_spans, prefixes=True, draft_mask=trees)
        heads, sizes = layer.num_q_heads, (layer.head_size, layer.v_size or layer.head_size)
        if not layer.expanded_sizes:
            return kernels.paged(heads, layer.num_kv_heads, *sizes, stored, page_size)
        expanded = [] if invariant else kernels.packed(heads, heads, *layer.expanded_sizes)
        return [*kernels.latent(heads, *sizes, stored, page_size), *expanded]

    return model.for_each_cache(
        kv_dtype, lambda stored: [spec for mode in modes for layer in layers for spec in of_layer(layer, mode, stored)]
    )


def require_page_size(page_size: Any) -> None:
    if page_size not in PAGE_SIZES:
        raise SpecError(f"page_size={page_size!r} must be a power of two up to {PAGE_SIZES[-1]} for xqajit in SGLang")
