from dataclasses import dataclass
from typing import ClassVar

from xqajit.ops.recurrent.blocks import Numbers
from xqajit.ops.recurrent.spec import LARGEST_SIZE, RecurrentSpec, Shape
from xqajit.runtime.params import Block, member


class DeltaGates(Block):
    g: Numbers = member(Numbers)
    beta: Numbers = member(Numbers)
    a_log: Numbers = member(Numbers)
    dt_bias: Numbers = member(Numbers)
    lower_bound: float = member("float")
    has_lower_bound: bool = member("int")
    beta_scale: float = member("float")
    normalize: bool = member("int")


@dataclass(frozen=True)
class GatedDeltaRuleSpec(RecurrentSpec):
    """The kernels of `gated_delta_rule`. `head_size` is that of q and k, and `by_channel` is KDA's decay."""

    op: ClassVar[str] = "gated_delta_rule"
    head_size: int
    v_size: int | None = None  # None is head_size
    dtype: str = "bfloat16"
    by_channel: bool = False

    def __post_init__(self) -> None:
        self._integer("head_size", 16, LARGEST_SIZE, multiple_of=16)
        self._set("v_size", self.head_size if self.v_size is None else self.v_size)
        self._integer("v_size", 16, LARGEST_SIZE, multiple_of=16)
        self._flag("by_channel")
        self._check_family_fields()

    def shape(self) -> Shape:
        sizes = self.head_size, self.v_size or self.head_size
        return Shape(self.op, "delta_rule/gates.cuh", (DeltaGates,), *sizes, self.dtype, self.by_channel, delta=True)
