"""The kernels that a layer needs, given how it will be served."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.jit.spec import Spec
from xqajit.models.features import FEATURES, Change, combinations
from xqajit.models.layer import Indexer, Layer
from xqajit.ops import rwkv_mix
from xqajit.ops.append import AppendMlaSpec, AppendSpec
from xqajit.ops.cache_formats import NVFP4, RECORDS
from xqajit.ops.concat_mla import ConcatMlaSpec
from xqajit.ops.decode import DecodeSpec
from xqajit.ops.indexer.spec import PACKED, AppendIndexSpec, IndexScoresSpec, TopSlotsSpec
from xqajit.ops.merge import MergeSpec
from xqajit.ops.mla import MlaSpec
from xqajit.ops.prefixes import FindPrefixesSpec
from xqajit.ops.rope import RopeSpec
from xqajit.ops.rope.frequencies import STYLES
from xqajit.ops.rwkv import RwkvSpec
from xqajit.ops.sdpa import SdpaSpec
from xqajit.ops.sparse import SparseMlaSpec

_MLA_FEATURES = ("draft_mask", "batch_invariant", "prefixes")
_STYLES = ("none", *STYLES)


@dataclass(frozen=True)
class Serving:
    dtype: Any
    kv_dtype: Any = None
    page_size: Any = 16
    beam_width: int = 1
    rope_style: str | None = None
    max_q_len: int | None = None
    features: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in self.features:
            if name not in FEATURES:
                raise SpecError(f"feature {name!r} must be one of {', '.join(FEATURES)}")
        if self.rope_style not in (None, *_STYLES):
            raise SpecError(f"rope_style={self.rope_style!r} must be one of {', '.join(_STYLES)}")

    def specs(self, layer: Layer) -> Iterator[Spec]:
        if layer.kind != "external":
            yield from {"gqa": self._grouped, "mla": self._latent, "rwkv6": self._rwkv6}[layer.kind](layer)
        if layer.kind in ("gqa", "mla") and "prefixes" in self.features:
            yield FindPrefixesSpec()
        if layer.recurrence:  # only attention's q may be fp8
            yield from layer.recurrence.specs(dtypes.in_16_bits(dtypes.name_of(self.dtype)))

    def refuse_cache_choices(self, kind: str) -> None:
        self._refuse(kind, "kv_dtype", "page_size", "beam_width", "rope_style", "max_q_len", "features")

    def _grouped(self, layer: Layer) -> Iterator[Spec]:
        self._refuse_format(RECORDS, "holds MLA's latents, and this model has ordinary heads")
        own_style = layer.rope.style if layer.rope else "none"
        fused_style = own_style if self.rope_style is None or not layer.rope else self.rope_style
        fused = "fused_append" in self.features or self.rope_style not in (None, "none")
        options = self._options("draft_mask", "skip_softmax", "batch_invariant", "fp8_output", "prefixes")
        if fused:
            options.append([{"fused_append": True} | rotation for rotation in _rotations(layer, "none", fused_style)])
        if self.beam_width != 1:
            options.append([{"beam_width": self.beam_width}])
        heads = layer.head_size, layer.num_q_heads, layer.num_kv_heads
        plain = DecodeSpec(
            *heads, dtype=self.dtype, kv_dtype=self.kv_dtype, page_size=self.page_size, v_size=layer.v_size
        )
        dtype = dtypes.in_16_bits(plain.dtype)  # q alone may be fp8
        for variant in combinations(plain, options):
            yield from self._row_tiles(variant)
        for rotation in _rotations(layer, "none", own_style, fused_style):
            yield AppendSpec(layer.head_size, dtype, plain.kv_dtype, v_size=layer.v_size, **rotation)
            if rotation["rope_style"] != "none":
                yield RopeSpec(layer.head_size, dtype, **rotation)
        yield MergeSpec(dtype)

    def _latent(self, layer: Layer) -> Iterator[Spec]:
        assert layer.v_size and layer.expanded_sizes
        self._refuse("an MLA", "beam_width")
        self._refuse_format(NVFP4, f"holds ordinary heads, and this model has MLA, which takes fp8 or {RECORDS}")
        for name in self.features:
            if name not in _MLA_FEATURES:
                raise SpecError(f"an MLA layer has no feature {name!r}; it has {', '.join(_MLA_FEATURES)}")
        heads = layer.num_q_heads
        plain = MlaSpec(heads, layer.head_size, layer.v_size, self.dtype, self.kv_dtype, self.page_size)
        dtype = plain.out_dtype  # q alone may be fp8
        if layer.top_k:
            sparse = SparseMlaSpec(heads, layer.head_size, layer.v_size, self.dtype, self.kv_dtype, self.page_size)
            yield from combinations(sparse, self._options("batch_invariant"))
        if layer.indexer:
            yield from self._indexer(layer.indexer, dtype)
        if not layer.sinks:  # a sparse layer is dense up to top_k tokens, but mla_decode takes no sinks
            for variant in combinations(plain, self._options(*_MLA_FEATURES)):
                yield from self._row_tiles(variant)
        yield AppendMlaSpec(dtype, plain.kv_dtype)
        for style in (layer.rope and layer.rope.style, self.rope_style):
            if layer.rope and style and style != "none":
                yield RopeSpec(layer.rope.rotary_dim, dtype, style)
        yield MergeSpec(dtype)
        # A prompt costs less arithmetic with its latents expanded into ordinary heads.
        key_size, value_size = layer.expanded_sizes
        yield ConcatMlaSpec()
        yield from self._row_tiles(SdpaSpec(key_size, heads, heads, value_size, dtype))

    def _indexer(self, indexer: Indexer, dtype: str) -> Iterator[Spec]:
        """Lists the indexer's kernels. Its cache is 16-bit or packed, whatever the layer's is."""
        for q_dtype, stored in ((dtype, dtype), (dtype, PACKED), (PACKED, PACKED)):
            yield IndexScoresSpec(indexer.num_heads, indexer.head_size, q_dtype, stored, self.page_size)
            yield AppendIndexSpec(indexer.head_size, dtype, stored)
        yield TopSlotsSpec()
        yield RopeSpec(indexer.head_size - indexer.rope_start, dtype, indexer.rope.style)

    def _rwkv6(self, layer: Layer) -> Iterator[Spec]:
        self.refuse_cache_choices("an RWKV6")
        recurrence = RwkvSpec(layer.head_size, self.dtype)
        yield recurrence
        yield from rwkv_mix.specs(layer.head_size, recurrence.dtype)

    def _options(self, *names: str) -> list[list[Change]]:
        return [[FEATURES[name]] for name in names if name in self.features]

    def _row_tiles(self, spec: Any) -> list[Spec]:
        return spec.row_tiles_up_to(None if getattr(spec, "beam_width", 1) > 1 else self.max_q_len)

    def _refuse_format(self, name: str, reason: str) -> None:
        if dtypes.name_of(self.kv_dtype) == name:
            raise SpecError(f"kv_dtype={name!r} {reason}")

    def _refuse(self, kind: str, *names: str) -> None:
        for field in fields(self):
            if field.name in names and (value := getattr(self, field.name)) != field.default:
                raise SpecError(f"{field.name}={value!r} has no meaning for {kind} layer; leave it out")


def _rotations(layer: Layer, *styles: str) -> Iterator[Change]:
    """M-RoPE has kernels of its own, and its text takes the plain ones."""
    for style in styles:
        yield {"rope_style": style}
        if style != "none" and layer.rope and layer.rope.axes:
            yield {"rope_style": style, "mrope": True}
