from dataclasses import dataclass
from typing import ClassVar

from xqajit import dtypes
from xqajit.jit.spec import Spec
from xqajit.ops.rwkv.spec import RwkvSpec


@dataclass(frozen=True)
class _StepSpec(Spec):
    dtype: str = "float32"

    def __post_init__(self) -> None:
        self._dtype("dtype", dtypes.FLOATS)


@dataclass(frozen=True)
class RwkvShiftSpec(_StepSpec):
    """The token shift, with up to five mixes of each token and the one before."""

    op: ClassVar[str] = "rwkv_shift"


@dataclass(frozen=True)
class RwkvDecaySpec(_StepSpec):
    """From the projections to the recurrence's inputs: the decay, the biases and QRWKV's k·(1 − w)."""

    op: ClassVar[str] = "rwkv_decay"


@dataclass(frozen=True)
class RwkvGateSpec(_StepSpec):
    """An activation, which may gate another array, group-normalised or not."""

    op: ClassVar[str] = "rwkv_gate"


def specs(head_size: int, dtype: str) -> list[Spec]:
    """Every kernel that `rwkv6_time_mix` and `rwkv6_channel_mix` launch, in either variant."""
    recurrences = [RwkvSpec(head_size, dtype, kind) for kind in ("wkv6", "gla")]
    return [*recurrences, RwkvShiftSpec(dtype), RwkvDecaySpec(dtype), RwkvGateSpec(dtype)]
