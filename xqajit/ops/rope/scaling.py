"""RoPE's scaling types, with Hugging Face's names and formulas, in float64."""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from xqajit.errors import SpecError
from xqajit.ops.rope.axes import SECTION_KEYS

Scaled = tuple[np.ndarray, float]  # the frequencies and the attention factor
_ORIGINAL_LIMIT, _LIMIT = "original_max_position_embeddings", "max_position_embeddings"
# Configs keep these beside the scaling, though they describe the model and ask nothing more of the rotation.
_DESCRIPTIVE = {"partial_rotary_factor", "llama_4_scaling_beta", "finetuned", _ORIGINAL_LIMIT, _LIMIT}


def positive(name: str, value: Any) -> float:
    with suppress(OverflowError):
        if isinstance(value, Real) and not isinstance(value, bool) and sys.float_info.min <= float(value) < math.inf:
            return float(value)
    raise SpecError(f"{name}={value!r} must be a positive number")


class _Scaling:
    """A scaling dict that remembers which of its keys were read, so that none is ignored."""

    def __init__(self, given: Mapping[str, Any], rotary_dim: int, theta: float, max_len: int | None) -> None:
        self._given = {key: value for key, value in given.items() if value is not None}
        self.unread = set(self._given) - _DESCRIPTIVE - set(SECTION_KEYS)
        self.rotary_dim, self.theta, self._max_len = rotary_dim, theta, max_len
        self.kind = self.get("rope_type", self.get("type", "default"))

    def __contains__(self, key: str) -> bool:
        return key in self._given

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.discard(key)
        if default is None and key not in self:
            raise SpecError(f"scaling of rope_type={self.kind!r} needs {key!r}")
        return self._given.get(key, default)

    def number(self, key: str, default: float | None = None) -> float:
        return positive(f"scaling[{key!r}]", self.get(key, default))

    def optional(self, key: str) -> float | None:
        """Configs write 0 as well as null for a number that they do not set."""
        return self.number(key) if self.get(key, 0) else None

    def flag(self, key: str, default: bool) -> bool:
        if not isinstance(value := self.get(key, default), bool | np.bool_):
            raise SpecError(f"scaling[{key!r}]={value!r} must be True or False")
        return bool(value)

    def per_pair(self, key: str) -> np.ndarray:
        values = self.get(key)
        if np.asarray(values, object).shape != (self.rotary_dim // 2,):
            raise SpecError(f"scaling[{key!r}] must list rotary_dim/2 = {self.rotary_dim // 2} numbers")
        return np.array([positive(f"scaling[{key!r}][{index}]", value) for index, value in enumerate(values)])

    @property
    def max_len(self) -> int:
        if self._max_len is None:
            raise SpecError(f"max_len=None: rope_type={self.kind!r} needs the longest sequence that will be served")
        return self._max_len

    def frequencies(self, theta_factor: float = 1.0) -> np.ndarray:
        return (self.theta * theta_factor) ** -(np.arange(0, self.rotary_dim, 2) / self.rotary_dim)

    def blend(self, stretched: np.ndarray, factor: float) -> np.ndarray:
        """Returns each frequency divided by `factor` where `stretched` is 1 or more, and as it is where 0 or less."""
        share = np.clip(stretched, 0, 1)
        return self.frequencies() * (share / factor + (1 - share))


def _default(scaling: _Scaling) -> Scaled:
    return scaling.frequencies(), 1.0


def _linear(scaling: _Scaling) -> Scaled:
    return scaling.frequencies() / scaling.number("factor"), 1.0


def _proportional(scaling: _Scaling) -> Scaled:
    inv_freq = scaling.frequencies() / scaling.number("factor", 1.0)
    inv_freq[int(scaling.number("partial_rotary_factor", 1.0) * scaling.rotary_dim // 2) :] = 0
    return inv_freq, 1.0


def _dynamic(scaling: _Scaling) -> Scaled:
    limit = scaling.number(_ORIGINAL_LIMIT if _ORIGINAL_LIMIT in scaling and _LIMIT not in scaling else _LIMIT)
    growth = 1 + scaling.number("factor") * max(0, scaling.max_len / limit - 1)
    return scaling.frequencies(growth ** (scaling.rotary_dim / max(1, scaling.rotary_dim - 2))), 1.0


def _llama3(scaling: _Scaling) -> Scaled:
    low, high = scaling.number("low_freq_factor"), scaling.number("high_freq_factor")
    if high < low:
        raise SpecError(f"scaling['high_freq_factor']={high} must be at least low_freq_factor={low}")
    turns = scaling.frequencies() * scaling.number(_ORIGINAL_LIMIT) / math.tau
    stretched = (high - turns) / (high - low) if high > low else (turns < low).astype(float)
    return scaling.blend(stretched, scaling.number("factor")), 1.0


def _longrope(scaling: _Scaling) -> Scaled:
    limit = scaling.number(_ORIGINAL_LIMIT)
    if limit <= 1:
        raise SpecError(f"scaling[{_ORIGINAL_LIMIT!r}]={limit} must be above 1")
    short, long = scaling.per_pair("short_factor"), scaling.per_pair("long_factor")
    factor = scaling.number("factor", scaling.number(_LIMIT, scaling.max_len) / limit)
    attention_factor = scaling.number("attention_factor", math.sqrt(1 + math.log(max(1, factor), limit)))
    return scaling.frequencies() / (long if scaling.max_len > limit else short), attention_factor


def _yarn(scaling: _Scaling) -> Scaled:
    limit = scaling.number(_ORIGINAL_LIMIT)
    factor = scaling.number("factor", scaling.number(_LIMIT) / limit if _LIMIT in scaling else None)
    if scaling.theta <= 1:
        raise SpecError(f"theta={scaling.theta} must be above 1 for rope_type='yarn'")

    def pair_that_turns(times: float) -> float:
        return scaling.rotary_dim / 2 * math.log(limit / (times * math.tau), scaling.theta)

    def magnitude(mscale: float) -> float:
        return 1 + 0.1 * mscale * math.log(max(1, factor))

    first = pair_that_turns(scaling.optional("beta_fast") or 32)
    last = pair_that_turns(scaling.optional("beta_slow") or 1)
    if scaling.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, scaling.rotary_dim - 1)
    stretched = (np.arange(scaling.rotary_dim // 2) - first) / (last - first or 0.001)
    mscale, all_dims = scaling.optional("mscale"), scaling.optional("mscale_all_dim")
    suggested = magnitude(mscale) / magnitude(all_dims) if mscale and all_dims else magnitude(1)
    return scaling.blend(stretched, factor), scaling.number("attention_factor", suggested)


_KINDS: dict[str, Callable[[_Scaling], Scaled]] = {
    "default": _default,
    "mrope": _default,
    "linear": _linear,
    "dynamic": _dynamic,
    "llama3": _llama3,
    "llama4": _llama3,
    "longrope": _longrope,
    "proportional": _proportional,
    "yarn": _yarn,
}


def scaled(given: Mapping[str, Any], rotary_dim: int, theta: float, max_len: int | None) -> Scaled:
    scaling = _Scaling(given, rotary_dim, theta, max_len)
    if not isinstance(scaling.kind, str) or scaling.kind not in _KINDS:
        raise SpecError(f"scaling has rope_type={scaling.kind!r}; it must be one of {', '.join(_KINDS)}")
    if (stated := scaling.number("rope_theta", theta)) != theta:
        raise SpecError(f"scaling has rope_theta={stated}, but theta={theta}; pass theta={stated}")
    result = _KINDS[scaling.kind](scaling)
    if scaling.unread:
        keys = ", ".join(sorted(map(repr, scaling.unread)))
        raise SpecError(f"scaling has {keys}, which rope_type={scaling.kind!r} does not take")
    return result
