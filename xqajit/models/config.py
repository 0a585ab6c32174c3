"""A decoder's settings, and a record of which ones were used."""

import copy
import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

from xqajit.errors import SpecError
from xqajit.limits import require_bounded

MOST_LAYERS = 1024
BY_FLAGS = "give the shapes by --head-size, --num-q-heads and --num-kv-heads, or a DecodeSpec (MLA: --op mla, MlaSpec)"
_REQUIRED: Any = object()

# Keys that change attention in some model or runtime. One that is set, and that the family does not read, is refused.
_ATTENTION_KEYS = (
    "add_cross_attention",
    "alibi",
    "attention_chunk_size",
    "attention_multiplier",
    "attention_window_size",
    "attn_logit_softcapping",
    "attn_temperature_tuning",
    "clip_qkv",
    "dual_chunk_attention_config",
    "index_topk",
    "interleaved_sliding_window",
    "kv_lora_rank",
    "kv_source_layers",
    "layer_rope_theta",
    "llama_4_scaling",
    "mla_use_nope",
    "num_attention_heads_per_layer",
    "num_kv_shared_layers",
    "per_layer_config",
    "query_pre_attn_scalar",
    "rope_local_base_freq",
    "rope_scaling_layers",
    "sink",
    "sliding_window",
    "sliding_window_size",
    "softmax_scale",
    "sparse_attention_config",
    "swa_attention_sink_enabled",
    "swa_rope_parameters",
    "swa_rope_theta",
    "use_bidirectional_attention",
    "use_cla",
    "use_mrope",
)


class Config:
    """`values` has the defaults filled in, and `stated` is what the file itself says."""

    def __init__(self, family: str, values: Mapping[str, Any], stated: Mapping[str, Any] | None = None) -> None:
        self.family, self.values, self.stated = family, values, values if stated is None else stated
        self._unread = {key for key in _ATTENTION_KEYS if values.get(key)}

    def without_defaults(self) -> "Config":
        return Config(self.family, self.stated)

    def get(self, key: str, default: Any = None) -> Any:
        self._unread.discard(key)
        value = self.values.get(key)
        if value is None and default is _REQUIRED:
            raise SpecError(f"this {self.family} config needs a value for {key}")
        return default if value is None else value

    def count(self, key: str, default: Any = _REQUIRED, highest: int = 2**31 - 1, lowest: int = 1) -> Any:
        value = whole(self.get(key, default))
        if value is not None and (
            not isinstance(value, Integral) or isinstance(value, bool) or not lowest <= int(value) <= highest
        ):
            raise self.invalid(key, f"an integer from {lowest} to {highest}")
        return value

    def number(self, key: str, default: Any = _REQUIRED) -> Any:
        value = self.get(key, default)
        if value is not None and (not isinstance(value, Real) or not 0 < float(value) < math.inf):
            raise self.invalid(key, "a positive number")
        require_bounded({key: value})
        return value and float(value)

    def flag(self, key: str, default: bool | None = False) -> bool | None:
        value = self.get(key, default)
        if value is not None and not isinstance(value, int):
            raise self.invalid(key, "true or false")
        return None if value is None else bool(value)

    def entry(self, key: str, index: int) -> "Config":
        """Returns the config with layer `index`'s entry in place of the list."""
        values = self.get(key, _REQUIRED)
        if not isinstance(values, list | tuple) or index >= len(values):
            raise SpecError(f"{key} in this {self.family} config has no entry for layer {index}")
        return Config(self.family, {key: values[index]})

    def per_layer(self, key: str, index: int) -> Any:
        return self.entry(key, index).get(key)

    def part(self, key: str, default: Any = _REQUIRED) -> "Config":
        values = self.get(key, default)
        if not isinstance(values, Mapping):
            raise self.invalid(key, "a JSON object")
        return Config(self.family, values)

    def of_layer(self, index: int, keys: Collection[str]) -> "Config":
        """Returns the config with the layer's own values from per_layer_config, of which the family's code reads
        `keys`.
        """
        if not keys:
            return self
        layers = self.part("per_layer_config", {}).values
        own: Mapping[str, Any] = next((values for number, values in layers.items() if int(number) == index), {})
        for key in own.keys() - keys:
            raise self.refusal(f"per_layer_config[{index}].{key}", own[key])
        return self.changed(own)

    def changed(self, changes: Mapping[str, Any]) -> "Config":
        """Returns a config with other values, which shares this one's record of the keys that were read."""
        other = copy.copy(self)
        other.values = {**self.values, **changes}
        return other

    def invalid(self, key: str, allowed: str) -> SpecError:
        return SpecError(f"{key}={self.values.get(key)!r:.200} in this {self.family} config must be {allowed}")

    def contradiction(self, first: str, second: str) -> SpecError:
        return SpecError(f"this {self.family} config has both {first} and {second}; correct or remove the wrong one")

    def refusal(self, key: str, value: Any) -> SpecError:
        return SpecError(
            f"{key}={value!r:.200} is not how xqajit knows model_type={self.family!r} to attend. "
            f"If the model does not use it, remove it from the config; otherwise {BY_FLAGS}"
        )

    def require(self, key: str, expected: Any) -> None:
        if (value := self.get(key, expected)) != expected:
            raise self.refusal(key, value)

    def refuse_unread(self) -> None:
        self.require("is_causal", True)
        for key in sorted(self._unread):
            raise self.refusal(key, self.values[key])


def whole(value: Any) -> Any:
    """Returns a whole float as an integer, since some tools write every number as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
