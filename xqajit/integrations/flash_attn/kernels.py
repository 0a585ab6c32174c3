"""The kernels that a runtime launches through FlashAttention's calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.integrations.flash_attn.cache import piece_size
from xqajit.integrations.flash_attn.latent import WIDEST_HEAD
from xqajit.jit.manifest.groups import require_known
from xqajit.jit.spec import Spec
from xqajit.models import Layer, Model
from xqajit.ops import checks
from xqajit.ops.append import AppendSpec
from xqajit.ops.attention.spec import AttentionSpec
from xqajit.ops.decode import DecodeSpec
from xqajit.ops.mla import MlaSpec
from xqajit.ops.pages import is_page_size
from xqajit.ops.rope import RopeSpec


def specs(
    model: Model,
    *,
    tp: int = 1,
    dtype: Any = None,
    kv_dtype: Any = None,
    page_size: int | None = 256,
    rope_style: str | None = None,
    max_q_len: int | None = None,
    features: Sequence[str] = (),
) -> list[Spec]:
    """`page_size` is FlashAttention 2's by default. The feature `batch_invariant` adds the kernels of num_splits=1."""
    require_known(features, ["batch_invariant"], "feature for flash_attn")
    layers = [layer.shard(tp) for layer in dict.fromkeys(model.layers) if layer.kind != "external"]
    if not layers or any(layer.kind == "rwkv6" or layer.top_k for layer in layers):
        raise SpecError(f"FlashAttention's calls cannot run the layers of a {model.family} model; leave out --for")
    if page_size is not None and not is_page_size(checks.integer("page_size", page_size)):
        page_size = piece_size(page_size)
    dtype = dtypes.parse("dtype", model.dtype if dtype is None else dtype, dtypes.QUERIES)

    def specs_for(stored: Any) -> list[Spec]:
        stored = dtypes.parse("kv_dtype", stored or dtype, (dtype, *dtypes.QUANTIZED))
        runtime = _Runtime(dtype, stored, page_size, rope_style, max_q_len, bool(features))
        return [
            spec for layer in layers for spec in (runtime.latent if layer.kind == "mla" else runtime.grouped)(layer)
        ]

    return model.for_each_cache(kv_dtype, specs_for)


@dataclass(frozen=True)
class _Runtime:
    dtype: str
    kv_dtype: str
    page_size: int | None
    rope_style: str | None
    max_q_len: int | None
    batch_invariant: bool

    def grouped(self, layer: Layer) -> Iterator[Spec]:
        size, is_narrow = layer.head_size, self.kv_dtype not in dtypes.HALVES
        dense = DecodeSpec(size, layer.num_q_heads, layer.num_kv_heads, self.dtype, page_size=None, v_size=layer.v_size)
        yield from self._prompts(dense)
        style = self._style(layer)
        for page_size in dict.fromkeys([None, self.page_size]):
            cached = replace(dense, kv_dtype=self.kv_dtype, page_size=page_size)
            yield from self._row_tiles(cached)
            if not is_narrow:
                yield from self._row_tiles(replace(cached, fused_append=True))
            if not is_narrow and style != "none":
                yield from self._row_tiles(replace(cached, rope_style=style, rope_tables=True))
        # New tokens that the attention kernel cannot store have the cache's type. 8-bit ones are widened first.
        yield AppendSpec(size, "bfloat16" if is_narrow else self.dtype, self.kv_dtype, v_size=layer.v_size)
        for tokens in (self.dtype, self.kv_dtype) if style != "none" else ():
            yield RopeSpec(size, tokens if tokens in dtypes.HALVES else "float32", style, rope_tables=True)

    def latent(self, layer: Layer) -> Iterator[Spec]:
        """A prompt has its latents expanded into ordinary heads, and later steps pass `qv`."""
        assert layer.v_size and layer.expanded_sizes
        if self.kv_dtype not in dtypes.HALVES:
            raise SpecError(f"kv_dtype={self.kv_dtype!r} cannot serve MLA here: qv needs 16-bit keys")
        heads, size, v_size = layer.num_q_heads, layer.head_size, layer.v_size
        key_size, value_size = layer.expanded_sizes
        yield from self._prompts(DecodeSpec(key_size, heads, heads, self.dtype, page_size=None, v_size=value_size))
        if size <= WIDEST_HEAD:
            yield from self._row_tiles(DecodeSpec(size, heads, 1, self.dtype, page_size=self.page_size, v_size=v_size))
        elif self.page_size is None:
            raise SpecError("MLA reads a cache's rows as pages, so give their length as the page size")
        else:
            yield from self._row_tiles(MlaSpec(heads, size, v_size, self.dtype, page_size=self.page_size))
        if size > v_size:
            yield AppendSpec(size - v_size, self.dtype, v_size=v_size)
        if (style := self._style(layer)) != "none":
            yield RopeSpec(size - v_size, self.dtype, style, rope_tables=True)

    def _prompts(self, dense: DecodeSpec) -> list[Spec]:
        return self._row_tiles(dense) + self._row_tiles(replace(dense, packed_keys=True))

    def _style(self, layer: Layer) -> str:
        return (self.rope_style or layer.rope.style) if layer.rope else "none"

    def _row_tiles(self, spec: AttentionSpec) -> list[Spec]:
        kinds = [spec, replace(spec, batch_invariant=True)] if self.batch_invariant else [spec]  # type: ignore[call-arg]
        return [tile for each in kinds for tile in each.row_tiles_up_to(self.max_q_len)]
