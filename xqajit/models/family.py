"""What a family's modelling code decides, and so its config does not say."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from xqajit.models.config import Config
from xqajit.models.layer import Layer
from xqajit.models.layer_types import FULL
from xqajit.models.recurrence import Recurrence

# Gives the fields of layer `index` that differ from those of a Llama layer.
Quirk = Callable[[Config, int, Layer], dict[str, Any]]


class Axes(NamedTuple):
    """M-RoPE. Without a layout of the family's own, the config says all."""

    layout: Callable[[Any, int], tuple[int, ...]] | None = None
    section: tuple[int, int, int] | None = None  # for a config that has no mrope_section


@dataclass(frozen=True)
class Family:
    kind: str = "gqa"
    types: tuple[str, ...] = (FULL,)  # those that layer_types may list
    all_slide: bool = False  # sliding_window is for every layer
    grouped: bool = True  # reads num_key_value_heads
    own_head_size: bool = True  # reads head_dim
    per_layer: tuple[str, ...] = ()  # the keys that it reads from per_layer_config
    qk_norm: bool | str = False  # or the key that says

    style: str | None = "neox"  # how RoPE pairs elements; None where the config has no rope_parameters
    partial: bool = False  # rotates only partial_rotary_factor of a head
    axes: Axes | None = None
    window_theta: str | None = None  # the key for the theta of the layers with a window
    optional_rope: bool = False  # a null turns it off
    scales_queries: bool = False  # reads llama_4_scaling_beta
    rescale: Callable[[Config, int, int | None], dict[str, Any]] = lambda rope, size, max_len: dict(rope.values)

    unused: tuple[str, ...] = ()  # keys that its checkpoints carry, and that mean nothing to its attention
    respell: Callable[[Config], dict[str, Any]] = lambda config: {}
    layer_config: Callable[[Config, int], dict[str, Any]] = lambda config, index: {}  # one layer's own values
    recurrence: Callable[[Config], Recurrence] | None = None  # reads that of its recurrent layers
    quirk: Quirk = lambda config, index, layer: {}
