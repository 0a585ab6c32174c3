"""The weights of RWKV6's two blocks. All have x's type, and a matrix is `[outputs, inputs]` as in torch.nn.Linear."""

from dataclasses import dataclass
from typing import Any

from xqajit.runtime.arguments import ArrayGroup


@dataclass(frozen=True, kw_only=True, eq=False)
class TimeMixWeights(ArrayGroup):
    """Holds the weights of `rwkv6_time_mix`. Without `bonus` the block is QRWKV's. docs/rwkv.md lists the shapes."""

    # There are C channels, H heads of size N, and Ckv channels of k and v.
    lerp_x: Any  # [C]
    lerp: Any  # [5, C], or a list of five [C]: for w, k, v, r and g
    mix_down: Any  # [5·R, C]
    mix_up: Any  # [5, C, R]
    decay: Any  # [C]
    decay_down: Any  # [D, C]
    decay_up: Any  # [C, D]
    receptance: Any  # [C, C]
    key: Any  # [Ckv, C]
    value: Any  # [Ckv, C]
    gate: Any  # [C, C]
    output: Any  # [C, C]
    bonus: Any = None  # [H, N], the u of wkv6
    norm_weight: Any = None  # [C], with bonus
    norm_bias: Any = None  # [C], with bonus
    norm_epsilon: float = 64e-5
    receptance_bias: Any = None  # [C]
    key_bias: Any = None  # [Ckv]
    value_bias: Any = None  # [Ckv]


@dataclass(frozen=True, kw_only=True, eq=False)
class ChannelMixWeights(ArrayGroup):
    """Holds the weights of `rwkv6_channel_mix`, for C channels and F hidden ones.

    `key` is `[F, C]`, `value` is `[C, F]`, `receptance` is `[C, C]`, and the other two are `[C]`.
    """

    lerp_key: Any  # [C]
    lerp_receptance: Any  # [C]
    key: Any  # [F, C]
    value: Any  # [C, F]
    receptance: Any  # [C, C]
