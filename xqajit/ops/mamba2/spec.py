from dataclasses import dataclass
from typing import ClassVar

from xqajit.ops.recurrent.blocks import Numbers
from xqajit.ops.recurrent.spec import LARGEST_SIZE, RecurrentSpec, Shape
from xqajit.runtime.params import Block, member


class MambaGates(Block):
    dt: Numbers = member(Numbers)
    a: Numbers = member(Numbers)
    d: Numbers = member(Numbers)
    dt_bias: Numbers = member(Numbers)


@dataclass(frozen=True)
class Mamba2Spec(RecurrentSpec):
    """The kernels of `mamba2`. `head_size` is that of x, and `state_size` that of b and c."""

    op: ClassVar[str] = "mamba2"
    head_size: int
    state_size: int = 128
    dtype: str = "bfloat16"

    def __post_init__(self) -> None:
        self._integer("head_size", 16, LARGEST_SIZE, multiple_of=16)
        self._integer("state_size", 16, LARGEST_SIZE, multiple_of=16)
        self._check_family_fields()

    def shape(self) -> Shape:
        sizes = self.state_size, self.head_size
        return Shape(self.op, "mamba2/gates.cuh", (MambaGates,), *sizes, self.dtype, skips=True)
