from dataclasses import dataclass
from typing import ClassVar

from xqajit import dtypes
from xqajit.jit.spec import Spec


@dataclass(frozen=True)
class RwkvSpec(Spec):
    """The kernel of `wkv6`, or with kind="gla" of `gated_linear_attention`. `dtype` is that of r, k and v."""

    op: ClassVar[str] = "rwkv"
    head_size: int
    dtype: str = "float32"
    kind: str = "wkv6"

    def __post_init__(self) -> None:
        # A block keeps a whole head's state in its registers.
        self._integer("head_size", 16, 128, multiple_of=16)
        self._dtype("dtype", dtypes.FLOATS)
        self._choice("kind", ("wkv6", "gla"))
