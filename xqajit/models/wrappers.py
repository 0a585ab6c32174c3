"""Finds the decoder in a multimodal model's config."""

from collections.abc import Mapping
from typing import Any

from xqajit.errors import SpecError
from xqajit.models.config import BY_FLAGS, Config
from xqajit.models.defaults import ROPE_KEYS, quietly
from xqajit.models.families import ALIASES, FAMILIES
from xqajit.models.rope_settings import LIMIT, is_scaled, normal
from xqajit.models.source import hf_module

# A wrapper in transformers leaves its decoder's attention alone, but for these. A test holds that to its code.
WITH_IMAGE_SPANS = ("gemma3", "molmo2", "molmo3", "shieldgemma2")
CHANGES_ATTENTION = {
    "gemma4_assistant": "reads the caches of another model",
    "gemma4_unified_assistant": "reads the caches of another model",
    "jev": "may let its tokens see later ones",
    "paligemma": "lets the tokens of a prompt see each other",
}
# Wrappers that come with their checkpoints: the decoder's key, and its type where that names none.
_REMOTE = {
    "NemotronH_Nano_Omni_Reasoning_V3": ("llm_config", "nemotron_h"),
    "NemotronH_Nano_VL_V2": ("llm_config", "nemotron_h"),
    "internvl_chat": ("llm_config", None),
    "kimi_k3": ("text_config", "kimi_linear"),
    "kimi_vl": ("text_config", "deepseek_v3"),
}
_LEND_DEFAULTS = ("glmasr", "voxtral", "voxtral_realtime")  # to a text_config that is there, too
_KEYS = ("text_config", "thinker_config")
# Checkpoints that came before their class in transformers have their decoder under one of these.
_OWN_KEYS = ("llm_config", "language_config", "language_model_config", "decoder_config")
_WINDOW_KEYS = ("sliding_window", "use_sliding_window", "max_window_layers", "layer_types")


def unwrap(outer: dict[str, Any]) -> dict[str, Any]:
    """Returns the config of a wrapper's decoder. A config that is no known wrapper's is returned as it is."""
    name = outer.get("model_type")
    if not isinstance(name, str) or ALIASES.get(name, name) in FAMILIES:
        return outer
    if name in CHANGES_ATTENTION:
        raise SpecError(f"model_type={name!r} {CHANGES_ATTENTION[name]}, which a layer cannot say; {BY_FLAGS}")
    if name in _REMOTE:
        key, usual = _REMOTE[name]
        return _with_outer_keys(name, {"model_type": usual, **Config(name, outer).part(key).values}, outer)
    if name == "qwen3_asr" and outer.get("thinker_config"):  # its first checkpoints have M-RoPE, yet say qwen3
        decoder = Config(name, outer).part("thinker_config").part("text_config").values
        return _with_outer_keys(name, {**decoder, "model_type": "qwen3_vl_text"}, outer)
    classes = hf_module("transformers").CONFIG_MAPPING
    keys = [key for key in _KEYS if name in classes and key in classes[name].sub_configs]
    return unwrap(_inner(classes[name], keys[0], outer)) if keys else outer


def _inner(wrapper: Any, key: str, outer: dict[str, Any]) -> dict[str, Any]:
    name, config = outer["model_type"], Config(outer["model_type"], outer)
    spec = (getattr(wrapper, "sub_configs_defaults", None) or {}).get(key)  # from transformers 5.20 on
    defaults = dict(spec.init_kwargs or {}) if spec else getattr(wrapper, "_default_text_config_kwargs", {})
    if (part := _decoder_part(wrapper, key, config)) is not None:
        inner = _with_outer_keys(name, dict(part.values), {k: outer[k] for k in outer.keys() - _keys_of(wrapper)})
        defaults = defaults if name in _LEND_DEFAULTS else {}
    elif (spec or "num_attention_heads" in outer) and not _has_unknown_decoder(wrapper, outer):
        inner = {each: value for each, value in outer.items() if each != "model_type"}  # as in older files
    else:
        raise SpecError(f"this {name} config needs a {key}; give that name to the part that describes its decoder")
    if any(inner.get(each) for each in ("rope_theta", "rope_parameters")):
        defaults = {each: value for each, value in defaults.items() if each not in ROPE_KEYS}
    # A class that takes one kind of decoder pays no heed to the type that a file gives it.
    model_type = getattr(wrapper.sub_configs[key], "model_type", None) or inner.get("model_type")
    return defaults | inner | {"model_type": model_type or (spec.model_type if spec else _usual_type(wrapper, key))}


def _decoder_part(wrapper: Any, key: str, config: Config) -> Config | None:
    for each in (key, *(own for own in _OWN_KEYS if own not in wrapper.sub_configs)):
        if config.get(each):
            return config.part(each)
    return None if config.get(key) is None or _has_unknown_decoder(wrapper, config.values) else config.part(key)


def _has_unknown_decoder(wrapper: Any, outer: Mapping[str, Any]) -> bool:
    """A part that the class lacks may be the decoder, unless the top describes one. No default can stand in for it."""
    if {"num_attention_heads", "num_hidden_layers"} <= outer.keys():
        return False
    known = {*wrapper.sub_configs, *ROPE_KEYS, "auto_map", "id2label", "label2id", "quantization_config"}
    return any(isinstance(part, Mapping) and part for key, part in outer.items() if key not in known)


def _keys_of(wrapper: Any) -> set[str]:
    """A wrapper may have a rotation of its own, for its encoder."""
    fields = set(wrapper.__dataclass_fields__)
    return fields | {*ROPE_KEYS, LIMIT} if "rope_parameters" in fields else fields


def _usual_type(wrapper: Any, key: str) -> str | None:
    try:
        with quietly():
            return getattr(wrapper(), key).model_type
    except Exception:  # its default encoder may need a package that is missing
        return None


def _with_outer_keys(name: str, inner: dict[str, Any], outer: Mapping[str, Any]) -> dict[str, Any]:
    """People add YaRN or a window at the top of a file, wherever its decoder is."""
    merged = {key: outer[key] for key in (*ROPE_KEYS, LIMIT) if outer.get(key) and not inner.get(key)}
    merged |= {key: outer[key] for key in _WINDOW_KEYS if outer.get(key) is not None and key not in inner}
    for key in ROPE_KEYS:
        above, below = outer.get(key), inner.get(key)
        if not above or not below or above == below:
            continue
        if not (isinstance(above, Mapping) and isinstance(below, Mapping) and _agree(above, below)):
            raise Config(name, {}).contradiction(f"{key}={above!r:.200}", f"{key}={below!r:.200} for its decoder")
        merged[key] = {**below, **above} if is_scaled(above) else {**above, **below}
    return inner | merged


def _agree(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Plain RoPE agrees with any scaling, but not with another theta."""
    first, second = normal(first), normal(second)
    keys = first.keys() & second.keys() - (set() if is_scaled(first) and is_scaled(second) else {"rope_type"})
    return all(first[key] == second[key] for key in keys)
