"""The kernels that the backends launch. Start-up and `xqajit warm --for vllm` both take them from here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.integrations.serving.kernels import Kernels
from xqajit.jit.spec import Spec
from xqajit.models import Layer, Model
from xqajit.ops.cache_formats import FORMATS, NVFP4, RECORDS
from xqajit.ops.merge import MergeSpec
from xqajit.ops.pages import LARGEST_PAGE

BLOCK_SIZES = range(16, LARGEST_PAGE + 1, 16)
# A hybrid's block is as large as its recurrent state, which follows the ranks, the types and the drafts. vLLM splits it
# into pages of this size, so one set of kernels serves them all.
HYBRID_PAGE = 64
# By vLLM's names; None is q's type. Its MLA layer reads any 8-bit cache as e4m3.
MLA_CACHE_TYPES = {"auto": None, "float16": None, "bfloat16": None, "fp8": "float8_e4m3", "fp8_e4m3": "float8_e4m3"}
SPARSE_CACHE_TYPES = MLA_CACHE_TYPES | {"fp8_ds_mla": RECORDS}
CACHE_TYPES = MLA_CACHE_TYPES | {"fp8_e5m2": "float8_e5m2", "nvfp4": NVFP4}
_SPARSE_FAMILIES = "deepseek_v32", "glm_moe_dsa"  # vLLM gives the others indexers of their own
_VLLMS_CHOICE: Any = object()


def specs(
    model: Model,
    *,
    tp: int = 1,
    dcp: int = 1,
    dtype: Any = None,
    kv_dtype: Any = None,
    page_size: Any = _VLLMS_CHOICE,
    features: Sequence[str] = (),
) -> list[Spec]:
    """Returns what one of `tp` ranks loads, where groups of `dcp` ranks divide each sequence's cache.

    The feature "batch_invariant" adds the kernels of VLLM_BATCH_INVARIANT=1. For a hybrid, `page_size` adds those for
    blocks that vLLM cannot split.
    """
    if all(layer.kind == "external" and not layer.recurrence for layer in model.layers):
        raise SpecError(f"a {model.family} model has no attention, so vLLM launches none of our kernels for it")
    if page_size is _VLLMS_CHOICE:
        page_size = HYBRID_PAGE if model.hybrid else 16
    if page_size is None or page_size not in BLOCK_SIZES:
        raise SpecError(f"page_size={page_size!r} must be vLLM's block size, a multiple of 16 up to {BLOCK_SIZES[-1]}")
    if unused := [name for name in features if name != "batch_invariant"]:
        raise SpecError(f"vLLM has no use for the feature {unused[0]!r}; it takes only batch_invariant")
    if model.family not in _SPARSE_FAMILIES and any(layer.top_k for layer in model.layers):
        raise SpecError(
            f"XQAJIT_MLA_SPARSE serves the sparse layers of {' and '.join(_SPARSE_FAMILIES)}, and not of "
            f"{model.family}; without --for, you get the kernels to call yourself"
        )
    # Layers with a window get the kernels for prefixes too, since --disable-sliding-window takes the window away.
    modes = [
        Kernels(dtype or model.dtype, invariant, model.image_spans and not invariant, prefixes=True)
        for invariant in (False, True)[: 1 + bool(features)]
    ]
    shards = [layer.shard(tp) for layer in dict.fromkeys(model.layers)]
    layers = [layer for layer in shards if layer.kind != "external"]
    _check_context_parallelism(model, tp, dcp, features)
    if model.family == "minicpm3":  # vLLM caches its expanded heads, with the values padded to the keys' size
        layers = [Layer("gqa", x.num_q_heads, x.num_q_heads, x.expanded_sizes[0]) for x in layers if x.expanded_sizes]
    if model.hybrid:
        pages = [(layer, size) for layer in layers for size in (HYBRID_PAGE, page_size)]
    else:
        pages = list(_block_sizes(layers, page_size).items())
    recurrent = [spec for layer in shards if layer.recurrence for spec in layer.recurrence.specs(dtype or model.dtype)]

    def specs_for(stored: Any) -> list[Spec]:
        each = (_of_layer(mode, layer, stored, size, dcp) for mode in modes for layer, size in pages)
        return [*chain.from_iterable(each), *recurrent]

    return model.for_each_cache(kv_dtype, specs_for)


def sharded(
    kernels: Kernels, ranks: int, heads: int, kv_heads: int, size: int, v_size: int, kv_dtype: Any, page_size: int
) -> list[Spec]:
    """Lists what XQAJIT launches under decode context parallelism."""
    cached = kernels.paged(ranks * heads, kv_heads, size, v_size, kv_dtype, page_size)
    return [*cached, *kernels.packed(heads, kv_heads, size, v_size), MergeSpec(kernels.dtype)]


def _check_context_parallelism(model: Model, tp: int, dcp: Any, features: Sequence[str]) -> None:
    if type(dcp) is not int or dcp < 1 or tp % dcp:
        raise SpecError(f"dcp={dcp!r} must be a positive integer that divides tp={tp}")
    if dcp > 1 and (features or any(layer.top_k for layer in model.layers)):
        raise SpecError(f"dcp={dcp} is not served in vLLM with batch invariance or with sparse layers")


def _block_sizes(layers: list[Layer], page_size: int) -> dict[Layer, int]:
    """Layers with a window share their pages with those without, so vLLM gives the narrower ones more tokens."""
    widths = {layer: layer.num_kv_heads * (layer.head_size + (layer.v_size or layer.head_size)) for layer in layers}
    if len({layer.window for layer in layers}) < 2:
        return dict.fromkeys(layers, page_size)
    widest = max(widths.values())
    grown = {layer: page_size * (1 if widest % width else widest // width) for layer, width in widths.items()}
    return {layer: max(size for size in BLOCK_SIZES if tokens % size == 0) for layer, tokens in grown.items()}


def _of_layer(kernels: Kernels, layer: Layer, kv_dtype: Any, page_size: int, dcp: int) -> Iterator[Spec]:
    if layer.kind not in ("gqa", "mla"):
        raise SpecError(f"vLLM asks no attention backend for a layer of the kind {layer.kind!r}")
    if layer.kind == "gqa" and layer.v_size:
        raise SpecError("vLLM gives values narrower than their keys to its own DIFFKV backends; leave out --for")
    stored = kv_dtype and dtypes.name_of(kv_dtype)
    served = (SPARSE_CACHE_TYPES if layer.top_k else MLA_CACHE_TYPES if layer.kind == "mla" else CACHE_TYPES).values()
    if stored in FORMATS and stored not in (*dtypes.HALVES, *served):
        raise SpecError(f"kv_dtype={kv_dtype!r} is not served in vLLM for a layer of the kind {layer.kind!r}")
    heads, sizes = layer.num_q_heads, (layer.head_size, layer.v_size or layer.head_size)
    # The GPU and vLLM's settings decide whether q is rounded to e4m3, so both kinds are listed.
    latents_may_round = dtypes.name_of(kernels.dtype) == "bfloat16" and not kernels.batch_invariant
    may_round = stored == "float8_e4m3" and (layer.kind == "gqa" or latents_may_round)
    for each in [kernels, replace(kernels, fp8_queries=True)] if may_round else [kernels]:
        if layer.top_k:
            yield from each.sparse_latent(heads, *sizes, kv_dtype, page_size)
        elif layer.expanded_sizes:
            yield from each.latent(dcp * heads, *sizes, kv_dtype, page_size)
            yield from kernels.packed(heads, heads, *layer.expanded_sizes)
        elif dcp > 1:
            yield from sharded(kernels, dcp, heads, layer.num_kv_heads, *sizes, kv_dtype, page_size)
        else:
            yield from each.paged(heads, layer.num_kv_heads, *sizes, kv_dtype, page_size)
    if layer.indexer:
        yield from kernels.indexer(layer.indexer.num_heads, layer.indexer.head_size, page_size)
