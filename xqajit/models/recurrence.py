"""A layer's recurrence, in the terms of the calls that compute it, and where each family's config has its sizes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.jit.spec import Spec
from xqajit.models.config import Config
from xqajit.ops.conv1d import CausalConv1dSpec
from xqajit.ops.delta_rule import GatedDeltaRuleSpec
from xqajit.ops.mamba2 import Mamba2Spec
from xqajit.ops.rwkv import RwkvSpec


@dataclass(frozen=True)
class Recurrence:
    """Describes a recurrent layer. In Mamba2 the keys are b and c, their heads are its groups, and the values are x."""

    op: str  # "gated_delta_rule", "mamba2" or "wkv6"
    num_heads: int
    num_key_heads: int
    key_size: int
    value_size: int
    conv_width: int | None = None  # of the `causal_conv1d` over the queries, keys and values
    by_channel: bool = False  # each key channel has its own decay

    def __post_init__(self) -> None:
        if self.num_heads % self.num_key_heads:
            raise SpecError(f"{self.num_heads} recurrent heads cannot share {self.num_key_heads} key heads evenly")

    def shard(self, tp: int) -> "Recurrence":
        """Returns one of `tp` ranks' part. Key heads are repeated where there are fewer than ranks."""
        if self.num_heads % tp or (self.num_key_heads % tp and tp % self.num_key_heads):
            raise SpecError(
                f"tp={tp} cannot split {self.num_heads} recurrent heads with {self.num_key_heads} key heads"
            )
        return replace(self, num_heads=self.num_heads // tp, num_key_heads=max(1, self.num_key_heads // tp))

    def specs(self, dtype: Any) -> Iterator[Spec]:
        """Yields the specs of the recurrence and its convolution, but none for a size that an op does not take."""
        dtype = dtypes.parse("dtype", dtype, dtypes.FLOATS)
        with suppress(SpecError):
            yield self._spec(dtype)
        with suppress(SpecError):
            yield CausalConv1dSpec(self.conv_width or 0, dtype)

    def _spec(self, dtype: str) -> Spec:
        if self.op == "gated_delta_rule":
            return GatedDeltaRuleSpec(self.key_size, self.value_size, dtype, self.by_channel)
        return (
            Mamba2Spec(self.value_size, self.key_size, dtype) if self.op == "mamba2" else RwkvSpec(self.key_size, dtype)
        )


def delta_net(config: Config) -> Recurrence:
    sizes = "num_value_heads", "num_key_heads", "key_head_dim", "value_head_dim", "conv_kernel_dim"
    return _read(config, "gated_delta_rule", *(f"linear_{name}" for name in sizes))


def kda(config: Config) -> Recurrence:
    sizes = "num_heads", "num_heads", "head_dim", "head_dim", "conv_kernel_dim"
    return replace(_read(config, "gated_delta_rule", *(f"linear_{name}" for name in sizes)), by_channel=True)


def mamba2(config: Config) -> Recurrence:
    return _read(config, "mamba2", "num_heads", "n_groups", "state_size", "head_dim", "conv_kernel")


def hybrid_mamba2(config: Config) -> Recurrence:
    return _read(config, "mamba2", "mamba_n_heads", "mamba_n_groups", "mamba_d_state", "mamba_d_head", "mamba_d_conv")


def nemotron_mamba2(config: Config) -> Recurrence:
    return _read(config, "mamba2", "mamba_num_heads", "n_groups", "ssm_state_size", "mamba_head_dim", "conv_kernel")


def _read(config: Config, op: str, *keys: str) -> Recurrence:
    return Recurrence(op, *(config.count(key) for key in keys))
