"""Reads the settings that most families spell alike, then lets the family have its say."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from xqajit.errors import SpecError
from xqajit.models.config import MOST_LAYERS, Config
from xqajit.models.family import Family
from xqajit.models.layer import Layer, QueryScale
from xqajit.models.layer_types import CHUNKED, EXTERNAL, RECURRENT, SLIDING, WINDOWED
from xqajit.models.recurrence import Recurrence
from xqajit.models.rope_settings import LIMIT, ORIGINAL_LIMIT, rope_settings, stated_scaling
from xqajit.models.rotation import reach, rope_of
from xqajit.ops.rope import Rope

_MOST_HEADS, _WIDEST_HEAD = 1024, 4096


def read_layers(config: Config, family: Family, max_len: int | None) -> tuple[tuple[Layer, ...], int | None]:
    """Returns the layers, and the longest sequence: `max_len`, or else the model's own limit."""
    types = [_layer_type(config, family, i) for i in range(config.count("num_hidden_layers", highest=MOST_LAYERS))]
    settings = {name: _settings(config, family, name) for name in types if name not in EXTERNAL}
    limit = config.count(LIMIT, None) or config.count("max_seq_len", None)
    max_len = max_len or max((reach(each) for each in settings.values() if each), default=limit)

    @cache  # layers share their frequencies
    def rope(own: Config, rotatable: int) -> Rope:
        return rope_of(own, family, rotatable, max_len)

    layers = tuple(
        _layer(config, family, index, name, settings[name], rope) if name in settings else Layer("external", 0, 0, 0)
        for index, name in enumerate(types)
    )
    if family.recurrence:
        layers = tuple(
            replace(layer, recurrence=family.recurrence(config)) if name in RECURRENT else layer
            for layer, name in zip(layers, types, strict=True)
        )
    if settings:
        if family.window_theta:
            config.get(family.window_theta)
        config.refuse_unread()
    return layers, max_len


def _layer_type(config: Config, family: Family, index: int) -> str:
    windowed = (family.all_slide or set(WINDOWED) & set(family.types)) and config.get("sliding_window")
    usual = SLIDING if windowed and family.all_slide else family.types[0]
    stated = config.per_layer("layer_types", index) if config.get("layer_types") else usual
    if stated == family.types[0] and len(family.types) > 1:  # a hybrid's list says only which layers attend
        return usual
    if stated not in (usual, *family.types[1:]):
        raise config.refusal(f"layer_types[{index}]", stated)
    return stated


def _settings(config: Config, family: Family, layer_type: str) -> Config | None:
    if family.style and family.kind != "rwkv6":
        return rope_settings(config, family, layer_type)
    if scaling := stated_scaling(config):
        raise config.refusal(*scaling)
    return None


def _layer(
    config: Config,
    family: Family,
    index: int,
    layer_type: str,
    settings: Config | None,
    rope: Callable[[Config, int], Rope],
) -> Layer:
    if family.kind == "rwkv6":
        return _rwkv6(config)
    config = config.of_layer(index, family.per_layer)
    config = config.changed(family.layer_config(config, index))
    layer = _latent(config, settings) if family.kind == "mla" else _grouped(config, family)
    if layer.head_size > _WIDEST_HEAD:
        raise SpecError(f"this {config.family} config has heads of {layer.head_size}; the limit is {_WIDEST_HEAD}")
    layer = replace(
        layer,
        window=config.count("sliding_window") if layer_type in WINDOWED else None,
        chunk=config.count("attention_chunk_size") if layer_type == CHUNKED else None,
        rope=rope(settings, layer.head_size - (layer.v_size or 0)) if settings else None,
        qk_norm=bool(config.flag(family.qk_norm)) if isinstance(family.qk_norm, str) else family.qk_norm,
        query_scale=_query_scale(settings) if settings else None,
    )
    layer = replace(layer, **family.quirk(config, index, layer))
    if layer.num_q_heads % layer.num_kv_heads:
        raise SpecError(f"{layer.num_q_heads} query heads cannot share {layer.num_kv_heads} KV heads evenly")
    _refuse_contradictions(config, family, index, layer)
    return layer


def _query_scale(settings: Config) -> QueryScale | None:
    if not settings.get("llama_4_scaling_beta"):
        return None
    return QueryScale(settings.number("llama_4_scaling_beta"), settings.count(ORIGINAL_LIMIT))


def _refuse_contradictions(config: Config, family: Family, index: int, layer: Layer) -> None:
    """A family may work out for itself what other families read. A config that says otherwise means another model."""
    expected: dict[str, Any] = {"attention_sinks": layer.sinks}
    if layer.kind == "gqa":
        expected |= {"num_key_value_heads": layer.num_kv_heads, "head_dim": layer.head_size}
        expected["v_head_dim"] = layer.v_size or layer.head_size
    if layer.rope:
        expected |= dict.fromkeys(("rotary_dim", "attn_rotary_emb"), layer.rope.rotary_dim)
        expected |= {"use_rotary_pos_emb": True, "rope_is_neox_style": layer.rope.style == "neox"}
        expected |= dict.fromkeys(("rope_interleave", "rope_interleaved"), layer.rope.style == "gptj")
    if isinstance(family.qk_norm, bool):
        expected |= dict.fromkeys(("use_qk_norm", "qk_layernorm"), family.qk_norm)
    for key, value in expected.items():
        config.require(key, value)
    if config.get("sliding_windows") and (config.per_layer("sliding_windows", index) or None) != layer.window:
        raise config.refusal(f"sliding_windows[{index}]", config.per_layer("sliding_windows", index))


def _grouped(config: Config, family: Family) -> Layer:
    heads = config.count("num_attention_heads", highest=_MOST_HEADS)
    head_size = family.own_head_size and config.count("head_dim", None)
    head_size = head_size or _whole(config, "hidden_size", heads, "heads")
    kv_heads = config.count("num_key_value_heads", heads) if family.grouped else heads
    return Layer("gqa", heads, kv_heads, head_size, scale=head_size**-0.5)


def _latent(config: Config, rope: Config | None) -> Layer:
    latent, rotated = config.count("kv_lora_rank"), config.count("qk_rope_head_dim")
    key_size, value_size = config.count("qk_nope_head_dim") + rotated, config.count("v_head_dim")
    scale, share = key_size**-0.5, rope.number("partial_rotary_factor", 1) if rope else 1
    stated = config.without_defaults()  # when it saves, Ling's class has moved head_dim to the second key
    stated_sizes = [stated.count(key, rotated, lowest=0) for key in ("head_dim", "linear_head_dim")]
    if rotated not in (round(share * size) for size in (rotated, key_size, *stated_sizes)):
        raise config.contradiction(f"partial_rotary_factor={share}", f"qk_rope_head_dim={rotated}")
    if rope and rope.get("rope_type") != "default" and rope.get("mscale_all_dim"):
        # YaRN's magnitude, once for q and once for k, on the elements that are not rotated too.
        scale *= (1 + 0.1 * rope.number("mscale_all_dim") * math.log(max(1, rope.number("factor")))) ** 2
    heads = config.count("num_attention_heads", highest=_MOST_HEADS)
    return Layer("mla", heads, 1, latent + rotated, scale, v_size=latent, expanded_sizes=(key_size, value_size))


def _rwkv6(config: Config) -> Layer:
    head_size = config.count("head_size")
    width = "attention_hidden_size" if config.get("attention_hidden_size") else "hidden_size"
    heads = _whole(config, width, head_size, "elements a head")
    if heads > _MOST_HEADS:
        raise SpecError(f"{width}={config.get(width)} makes {heads} heads; the limit is {_MOST_HEADS}")
    return Layer(
        "rwkv6",
        heads,
        heads,
        head_size,
        recurrence=Recurrence("wkv6", heads, heads, head_size, head_size, by_channel=True),
    )


def _whole(config: Config, key: str, divisor: int, unit: str) -> int:
    quotient, remainder = divmod(config.count(key), divisor)
    if remainder:
        raise SpecError(f"{key}={config.get(key)} in this {config.family} config is no multiple of {divisor} {unit}")
    return quotient
