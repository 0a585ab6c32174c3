from dataclasses import dataclass
from typing import ClassVar

from xqajit.ops.recurrent.blocks import Numbers
from xqajit.ops.recurrent.spec import RecurrentSpec, Shape
from xqajit.runtime.params import Block, member


class RwkvGates(Block):
    w: Numbers = member(Numbers)
    u: Numbers = member(Numbers)


@dataclass(frozen=True)
class RwkvSpec(RecurrentSpec):
    """The kernels of `wkv6`, or with kind="gla" of `gated_linear_attention`. `dtype` is that of r, k and v."""

    op: ClassVar[str] = "rwkv"
    head_size: int
    dtype: str = "float32"
    kind: str = "wkv6"

    def __post_init__(self) -> None:
        # The blocks' group norm gives a head to one warp.
        self._integer("head_size", 16, 128, multiple_of=16)
        self._choice("kind", ("wkv6", "gla"))
        self._check_family_fields()

    def shape(self) -> Shape:
        switches = {"by_channel": True, "bonus": self.kind == "wkv6", "shares_values": True}
        return Shape(self.kind, "rwkv/gates.cuh", (RwkvGates,), self.head_size, self.head_size, self.dtype, **switches)
