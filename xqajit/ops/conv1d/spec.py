from dataclasses import dataclass
from typing import ClassVar

from xqajit import dtypes
from xqajit.jit.spec import Spec

WIDTHS = range(2, 5)


@dataclass(frozen=True)
class CausalConv1dSpec(Spec):
    """The kernel of `causal_conv1d`, for any number of channels. `width` counts the inputs of one result."""

    op: ClassVar[str] = "causal_conv1d"
    width: int = 4
    dtype: str = "bfloat16"

    def __post_init__(self) -> None:
        self._integer("width", WIDTHS[0], WIDTHS[-1])
        self._dtype("dtype", dtypes.FLOATS)
