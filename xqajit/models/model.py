"""`read_model`, and what it returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.jit.spec import Spec
from xqajit.limits import require_bounded
from xqajit.models import drafts, quantization, spellings
from xqajit.models.config import BY_FLAGS, Config
from xqajit.models.defaults import OldTransformers, with_defaults
from xqajit.models.families import ALIASES, BEYOND_LAYERS, BY_BLOCKS, FAMILIES
from xqajit.models.family import Family
from xqajit.models.layer import Layer
from xqajit.models.layer_types import STATEFUL
from xqajit.models.layers import read_layers
from xqajit.models.serving import Serving
from xqajit.models.source import load
from xqajit.models.wrappers import WITH_IMAGE_SPANS, unwrap


@dataclass(frozen=True)
class Model:
    """A model's attention layers, as `read_model` reads them from its config.

    `dtype` is the config's type if that is 16-bit, and else bfloat16. `kv_dtype` is the cache type that the checkpoint
    declares. `image_spans` says that in some layer an image's tokens see each other, and `hybrid` that the model keeps
    recurrent states beside its caches.
    """

    family: str
    dtype: str
    max_len: int | None
    layers: tuple[Layer, ...] = field(repr=False)
    image_spans: bool = field(default=False, repr=False)
    kv_dtype: str | None = None
    hybrid: bool = field(default=False, repr=False)

    def specs(
        self,
        tp: int = 1,
        kv_dtype: Any = None,
        page_size: int | None = 16,
        dtype: Any = None,
        beam_width: int = 1,
        rope_style: str | None = None,
        max_q_len: int | None = None,
        features: Iterable[str] = (),
    ) -> list[Spec]:
        """Returns the spec of every kernel that one of `tp` ranks needs to serve the model, each once.

        Without `kv_dtype`, the cache has q's type, and also the one that the checkpoint declares.
        `max_q_len` leaves out the row tiles for more query tokens than that. `beam_width` and `features` add
        kernels, in every combination that exists. `rope_style` adds the kernels for a runtime that pairs elements
        in that way, with the rotation fused into attention.
        """
        names = (features,) if isinstance(features, str) else tuple(map(str, features or ()))
        dtype = self.dtype if dtype is None else dtype
        layers = [layer.shard(tp) for layer in dict.fromkeys(self.layers)]

        def specs_for(stored: Any) -> list[Spec]:
            serving = Serving(dtype, stored, page_size, beam_width, rope_style, max_q_len, names)
            if all(layer.kind == "external" for layer in layers) and any(layer.recurrence for layer in layers):
                serving.refuse_cache_choices("a recurrent")
            return [spec for layer in layers for spec in serving.specs(layer)]

        return self.for_each_cache(kv_dtype, specs_for)

    def for_each_cache(self, kv_dtype: Any, specs_for: Callable[[Any], list[Spec]]) -> list[Spec]:
        """Returns the specs for `kv_dtype`, each once. None stands for q's type and the declared one."""
        specs = specs_for(kv_dtype)
        if kv_dtype is None and self.kv_dtype:
            try:
                specs = specs + specs_for(self.kv_dtype)
            except SpecError as error:
                raise SpecError(
                    f"the checkpoint declares a cache of {self.kv_dtype}, but {error}. "
                    "Name the type that you will serve, by kv_dtype= or --kv-dtype"
                ) from None
        return list(dict.fromkeys(specs))


def read_model(source: Any, max_len: int | None = None) -> Model:
    """Reads a model's config, and returns a `Model` that describes each layer's attention.

    `source` is a config.json, its folder, a name on the Hugging Face hub, a dict or a transformers config.

    `max_len` is the longest sequence that will be served, by default the model's own limit. It decides the
    frequencies of "dynamic" and "longrope" RoPE.
    """
    if max_len is not None and (not isinstance(max_len, Integral) or isinstance(max_len, bool) or max_len < 1):
        raise SpecError(f"max_len={max_len!r} must be a positive integer")
    require_bounded({"max_len": max_len})
    outer, *beside = load(source, quantization.FILES)
    unpacked = drafts.unpack(outer)
    decoder, draft_family = drafts.read_draft(unpacked) or (unwrap(unpacked), None)
    name = _family_name(decoder)
    family = draft_family or FAMILIES[name]
    config = _config(name, family, decoder)
    layers, max_len = read_layers(config, family, max_len)
    if outer.get("model_type") in WITH_IMAGE_SPANS:
        layers = tuple(replace(layer, image_spans=layer.kind != "external") for layer in layers)
    spans = any(layer.image_spans for layer in layers)
    has_cache = any(layer.kind in ("gqa", "mla") for layer in layers)
    kv_dtype = quantization.declared_kv_dtype(outer, decoder, *beside) if has_cache else None
    hybrid = any(each in STATEFUL for each in config.get("layer_types", ()))
    return Model(name, _dtype(decoder, outer), max_len, layers, spans, kv_dtype, hybrid)


def _config(name: str, family: Family, decoder: dict[str, Any]) -> Config:
    left_out = ("model_type", "dtype", "torch_dtype", *family.unused)
    stated = {key: value for key, value in decoder.items() if key not in left_out}
    if family.kind == "rwkv6":
        return Config(name, stated)
    for respell in (family.respell, spellings.common):
        stated |= respell(Config(name, stated))
    return with_defaults(name, stated)


def _family_name(config: dict[str, Any]) -> str:
    name = config.get("model_type")
    if name == "mistral" and config.get("layer_types") is not None:  # as transformers' AutoConfig reads it
        return "ministral"
    if isinstance(name, str) and ALIASES.get(name, name) in FAMILIES:
        return ALIASES.get(name, name)
    if name is None:
        raise SpecError(f"the config has no model_type; pass a config.json in transformers' format, or {BY_FLAGS}")
    if isinstance(name, str) and name in BEYOND_LAYERS:
        by_op = "give the shapes by flags, with --op sparse_attention or --op sparse_mla"
        way_out = by_op if BEYOND_LAYERS[name] == BY_BLOCKS else BY_FLAGS
        raise SpecError(f"model_type={name!r} {BEYOND_LAYERS[name]}, which a layer cannot say; {way_out}")
    for key, part in config.items():
        if str(key).endswith("_config") and isinstance(part, dict) and _is_readable(part):
            raise SpecError(
                f"model_type={name!r} is not a wrapper that xqajit knows. "
                f"If it leaves its decoder's attention as it is, pass its {key} as the config"
            )
    raise SpecError(
        f"model_type={name!r} is not a family that xqajit knows, and its attention is not guessed; {BY_FLAGS}"
    )


def _is_readable(config: dict[str, Any]) -> bool:
    try:
        return bool(read_model(config))
    except OldTransformers:
        raise
    except SpecError:
        return False


def _dtype(*configs: dict[str, Any]) -> str:
    stated = [config[key] for config in configs for key in ("dtype", "torch_dtype") if config.get(key) is not None]
    name = dtypes.name_of(stated[0]) if stated else None
    return name if name in dtypes.HALVES else "bfloat16"
