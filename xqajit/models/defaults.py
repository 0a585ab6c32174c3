"""Fills in what a file leaves out, which lives in the family's config class in transformers."""

import copy
import dataclasses
import re
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from xqajit.errors import SpecError
from xqajit.models.config import BY_FLAGS, MOST_LAYERS, Config, whole
from xqajit.models.layer_types import FULL, current_names
from xqajit.models.source import hf_module

# The classes let their defaults win over these in several ways, so they never see them. See rope_settings.py.
ROPE_KEYS = ("rope_parameters", "rope_scaling", "rope_theta", "partial_rotary_factor")
# As in Mistral's params.json. Only some classes know them.
_OTHER_SPELLINGS = {
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_key_value_heads": ("n_head_kv", "n_kv_heads", "num_kv_heads"),
}
_COUNTS_LAYERS = re.compile(r".*layers?|first_k_dense_replace|num_dense_blocks")


class OldTransformers(SpecError):
    """xqajit knows the family, and the installed release has no class for it."""


def config_class(model_type: str) -> Any:
    transformers = hf_module("transformers")
    if model_type not in transformers.CONFIG_MAPPING:
        raise OldTransformers(
            f"model_type={model_type!r} needs a later transformers than {transformers.__version__}; "
            "upgrade it where you run `xqajit warm`"
        )
    return transformers.CONFIG_MAPPING[model_type]


def with_defaults(family: str, stated: dict[str, Any]) -> Config:
    kind = config_class(family)
    _require_few_layers(Config(family, stated))
    given = _as_declared(kind, {key: value for key, value in stated.items() if key not in ROPE_KEYS})
    try:
        with quietly():
            built = kind(**copy.deepcopy(given))
        values = built.to_dict()
        # Some classes compute these, and so do not save them.
        values.setdefault("num_hidden_layers", getattr(built, "num_hidden_layers", None))
        values.setdefault("layer_types", getattr(built, "layer_types", getattr(built, "layers_block_type", None)))
    except Exception as error:  # each class checks its fields in its own way
        raise SpecError(f"transformers refuses this {family} config: {' '.join(str(error).split())}") from error
    values |= {alias: values[name] for alias, name in kind.attribute_map.items() if name in values}
    values |= {key: None for key in stated.keys() - given.keys() - set(ROPE_KEYS)}
    config = Config(family, values | {"layer_types": current_names(values["layer_types"])}, stated)
    _require_kept(config)
    _require_understood(config, {*kind.__dataclass_fields__, *kind.attribute_map})
    for key in {"sliding_window_pattern", "full_attention_interval"} - kind.__dataclass_fields__.keys():
        _require_period(config, key)
    return config


@contextmanager
def quietly() -> Iterator[None]:
    """A class would warn about the defaults that stand in for the keys which it is not given."""
    logging = hf_module("transformers").logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)


def _as_declared(kind: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values in the types that the class's validator wants.

    It leaves out a null that the class cannot take.
    """
    declared = {field.name: typing.get_args(field.type) or (field.type,) for field in dataclasses.fields(kind)}
    result = {}
    for key, value in _cleaned(values).items():
        types = declared.get(key) or declared.get(kind.attribute_map.get(key), ())
        if isinstance(value, Mapping) and dataclasses.is_dataclass(part := kind.sub_configs.get(key)):
            value = _as_declared(part, value)
        if value is not None or not {int, float, bool} & set(types) or type(None) in types:
            result[key] = _converted(value, types)
    return result


def _converted(value: Any, types: tuple[Any, ...]) -> Any:
    if type(value) in types or type(value) not in (int, float):
        return value
    if float in types:
        return float(value)
    if int in types:
        return whole(value)
    return bool(value) if bool in types and isinstance(whole(value), int) else value


def _cleaned(value: Any) -> Any:
    """Returns the values without num_labels, since a class would name every label, and with transformers' tagged
    infinities as floats.
    """
    if isinstance(value, list):
        return [*map(_cleaned, value)]
    if not isinstance(value, Mapping):
        return value
    if value.get("__float__") in ("Infinity", "-Infinity", "NaN"):
        return float(value["__float__"])
    return {key: _cleaned(inner) for key, inner in value.items() if key != "num_labels"}


def _require_kept(config: Config) -> None:
    """A class may put a plan or a size of its own in place of the file's."""
    count, types = config.stated.get("num_hidden_layers"), current_names(config.stated.get("layer_types"))
    if count is not None and count != config.get("num_hidden_layers"):
        raise config.contradiction(f"num_hidden_layers={count}", f"a plan of {config.get('num_hidden_layers')} layers")
    for key in () if config.values.get("kv_lora_rank") else ("head_dim", "num_key_value_heads"):
        if config.stated.get(key) not in (None, config.get(key)):
            raise config.refusal(key, config.stated[key])
    if isinstance(types, list) and isinstance(config.get("layer_types"), list):
        for index, (stated, kept) in enumerate(zip(types, config.get("layer_types"), strict=False)):
            if stated != kept:
                raise config.refusal(f"layer_types[{index}]", stated)


def _require_understood(config: Config, known: set[str]) -> None:
    """A count under a name that the class lacks would lose to its default."""
    for name, spellings in _OTHER_SPELLINGS.items():
        for key in () if name in config.stated else sorted({*spellings} - known):
            if config.stated.get(key) not in (None, config.values.get(name)):
                raise SpecError(
                    f"this {config.family} config has {key}, where transformers' format has {name}; "
                    f"pass the model's config.json in that format, or {BY_FLAGS}"
                )


def _require_period(config: Config, key: str) -> None:
    """Every so many layers, one sees all. Some classes have a fixed period, whatever the file says."""
    period, types = whole(config.stated.get(key)), config.get("layer_types", [])
    if not isinstance(period, int) or period < 1 or config.stated.get("layer_types"):
        return
    sees_all = [name == FULL for name in types]
    if len(set(sees_all)) > 1 and sees_all != [(index + 1) % period == 0 for index in range(len(types))]:
        raise config.changed(config.stated).invalid(key, "spelt out in layer_types")


def _require_few_layers(config: Config) -> None:
    """Config classes make lists with an entry for each layer."""
    for key in ("num_hidden_layers", *_OTHER_SPELLINGS["num_hidden_layers"]):
        config.count(key, None, highest=MOST_LAYERS)
    for key, value in config.values.items():
        if _COUNTS_LAYERS.fullmatch(str(key)) and isinstance(value, int | float) and value > MOST_LAYERS:
            raise config.invalid(key, f"{MOST_LAYERS} at most")
        if str(key).endswith("_pattern") and isinstance(value, str) and len(value) > MOST_LAYERS:
            raise config.invalid(key, f"{MOST_LAYERS} layers long at most")
    layers, patterns = 0, config.get("attention_types")  # GPT-Neo's, each with its number of repeats
    for entry in patterns if isinstance(patterns, list | tuple) else ():
        match entry:
            case [list() | tuple() | str() | dict() as pattern, int(repeats), *_]:
                layers += max(1, len(pattern)) * max(0, repeats)
    if layers > MOST_LAYERS:
        raise SpecError(f"attention_types in this {config.family} config lists more than {MOST_LAYERS} layers")
