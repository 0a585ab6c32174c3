"""Gathers one type of layer's RoPE settings from all the places that may state them.

What the file states always wins over the class's defaults, and `rope_scaling` over `rope_parameters`.
"""

from collections.abc import Mapping
from typing import Any

from xqajit.limits import require_bounded
from xqajit.models.config import Config
from xqajit.models.family import Family
from xqajit.models.layer_types import ATTENDING, FULL, HYBRID, WINDOWED
from xqajit.ops.rope.axes import SECTION_KEYS

Settings = dict[str, Any]

LIMIT, ORIGINAL_LIMIT = "max_position_embeddings", "original_max_position_embeddings"
_THETA, _PARTIAL = "rope_theta", "partial_rotary_factor"
_OF_ANY_SCALING = (_THETA, _PARTIAL, ORIGINAL_LIMIT, "llama_4_scaling_beta", "interleaved", *SECTION_KEYS)
_OTHER_NAMES = {"mrope": "default", "su": "longrope", "deepseek_yarn": "yarn"}


def rope_settings(config: Config, family: Family, layer_type: str) -> Config | None:
    """Returns a layer's RoPE settings, or None for a layer that does not rotate."""
    stated, defaults = config.without_defaults(), config.part("rope_parameters", {}).values
    by_type = any(key in ATTENDING for key in defaults)
    default = defaults.get(layer_type) if by_type else defaults
    own, shared = _split(stated, "rope_parameters", layer_type)
    if family.optional_rope and ((by_type and not (default or own)) or _is_switched_off(stated, layer_type)):
        return None
    own_scaling, scaling = _split(stated, "rope_scaling", layer_type)
    default, loose = normal(default or {}), _loose(stated, default or {}, own or shared)

    whole_default = defaults.get(FULL) or defaults.get(HYBRID)
    if layer_type in WINDOWED and whole_default:  # what names no type of layer is then about those without a window
        loose = _for_windows(
            stated, family, loose | shared | scaling, own, default.get(_THETA) == whole_default.get(_THETA)
        )
        shared, scaling = {}, {}
    elif loose.get(_THETA) and (own or shared).get(_THETA, loose[_THETA]) != loose[_THETA]:
        raise config.contradiction(
            f"rope_theta={loose[_THETA]}", f"rope_theta={(own or shared)[_THETA]} in rope_parameters"
        )

    if own or own_scaling or (not by_type and (shared or scaling or _says_unscaled(stated))):
        kept = (_THETA,) if by_type else (_THETA, _PARTIAL)
        default = {key: default[key] for key in kept if key in default}
    if _has_null_theta(stated):
        default.pop(_THETA, None)
    settings = default | loose
    for more in (shared, own, scaling, own_scaling):
        settings = _merged(settings, more)
    require_bounded(settings)
    return Config(config.family, {"rope_type": "default"} | settings | _limits(config, settings, by_type))


def stated_scaling(config: Config) -> tuple[str, Any] | None:
    """Returns the key and the value that ask for more than plain RoPE, if any does."""
    stated = config.without_defaults()
    found = (key for key in ("rope_scaling", "rope_parameters") if is_scaled(stated.part(key, {}).values))
    return next(((key, stated.get(key)) for key in found), None)


def is_scaled(settings: Mapping[str, Any]) -> bool:
    return normal(settings).get("rope_type", "default") != "default"


def _split(stated: Config, key: str, layer_type: str) -> tuple[Settings, Settings]:
    """Returns the layer type's own settings, and those that name no type."""
    given = stated.part(key, {})
    shared = {name: value for name, value in given.values.items() if name not in ATTENDING}
    return normal(given.part(layer_type, {}).values), normal(shared)


def normal(given: Mapping[str, Any]) -> Settings:
    """Returns the settings without nulls, and with the type of scaling under today's key and name."""
    settings = {key: value for key, value in given.items() if value is not None and key != "type"}
    names = [given.get("rope_type"), given.get("type")]
    names = [_OTHER_NAMES.get(name, name) if isinstance(name, str) else name for name in names if name is not None]
    if names:
        settings["rope_type"] = next((name for name in names if name != "default"), "default")
    if settings.get("rope_type") == "yarn" and "long_factor" in settings:  # Phi-3's first name for it
        settings["rope_type"] = "longrope"
    return settings


def _loose(stated: Config, default: Settings, parameters: Settings) -> Settings:
    """Returns the keys at the config's top level. A class with a field for theta saves its default there."""
    loose = {key: stated.number(key) for key in (_THETA, _PARTIAL) if stated.get(key) is not None}
    if _THETA in parameters and loose.get(_THETA) == default.get(_THETA):
        loose.pop(_THETA, None)
    return loose


def _for_windows(stated: Config, family: Family, untyped: Settings, own: Settings, same_theta: bool) -> Settings:
    settings = {key: untyped[key] for key in (_PARTIAL, *[_THETA] * same_theta) if key in untyped}
    if family.window_theta and (theta := stated.number(family.window_theta, None)):
        if own.get(_THETA, theta) != theta:
            raise stated.contradiction(f"{family.window_theta}={theta}", f"rope_theta={own[_THETA]} in rope_parameters")
        return settings | {_THETA: theta}
    if _THETA in untyped and not (same_theta or family.window_theta or _THETA in own):
        raise stated.changed(untyped).invalid(_THETA, "given in rope_parameters for each type of layer")
    return settings


def _is_switched_off(stated: Config, layer_type: str) -> bool:
    given = stated.part("rope_parameters", {}).values
    if given.get(_THETA) or stated.get(_THETA):
        return _is_null(given, layer_type)
    return _is_null(given, layer_type) or _is_null(stated.values, "rope_parameters") or _has_null_theta(stated)


def _has_null_theta(stated: Config) -> bool:
    return _is_null(stated.values, _THETA) or _is_null(stated.part("rope_parameters", {}).values, _THETA)


def _is_null(values: Mapping[str, Any], key: str) -> bool:
    return key in values and values[key] is None


def _says_unscaled(stated: Config) -> bool:
    return "rope_scaling" in stated.values and not stated.get("rope_scaling")


def _merged(earlier: Settings, later: Settings) -> Settings:
    """Another scaling drops the earlier one's numbers. "default" is what tools write unasked, so it undoes none."""
    if not is_scaled(later):
        return earlier | later | ({"rope_type": earlier["rope_type"]} if is_scaled(earlier) else {})
    if is_scaled(earlier) and later["rope_type"] != earlier["rope_type"]:
        earlier = {key: value for key, value in earlier.items() if key in _OF_ANY_SCALING}
    return earlier | later


def _limits(config: Config, settings: Settings, by_type: bool) -> Settings:
    """With the model's own limit beside it, a scaling's strength does not depend on max_len."""
    limits = {LIMIT: config.count(LIMIT)}
    if settings.get("rope_type") in ("llama3", "longrope", "yarn"):
        own, loose = settings.get(ORIGINAL_LIMIT), config.stated.get(ORIGINAL_LIMIT)
        if own and loose and own != loose and not by_type:
            raise config.contradiction(f"{ORIGINAL_LIMIT}={loose!r}", f"{own!r} for it in its scaling")
        limits[ORIGINAL_LIMIT] = own or config.count(ORIGINAL_LIMIT, limits[LIMIT])
    return limits
