from dataclasses import dataclass
from typing import ClassVar

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.jit.spec import Spec
from xqajit.ops.rope.frequencies import STYLES


def require_rotation(mrope: bool, rope_style: str, rope_tables: bool = False) -> None:
    if (mrope or rope_tables) and rope_style == "none":
        raise SpecError(f"{'mrope' if mrope else 'rope_tables'}=True needs a rope_style, one of {', '.join(STYLES)}")
    if mrope and rope_tables:
        raise SpecError("mrope cannot go with rope_tables: tables have one axis of positions")


@dataclass(frozen=True)
class RopeSpec(Spec):
    """The kernel of `apply_rope`. Frequencies, `rotary_dim` and head counts are run-time values."""

    op: ClassVar[str] = "rope"
    head_size: int
    dtype: str = "bfloat16"
    rope_style: str = "neox"
    mrope: bool = False  # the positions have three axes
    rope_tables: bool = False  # `rope` is a RopeTables

    def __post_init__(self) -> None:
        self._integer("head_size", 8, 512, multiple_of=8)
        self._dtype("dtype", dtypes.FLOATS)
        self._choice("rope_style", STYLES)
        self._flag("mrope")
        self._flag("rope_tables")
        require_rotation(self.mrope, self.rope_style, self.rope_tables)


@dataclass(frozen=True)
class RopeQkvSpec(RopeSpec):
    """The kernel of `rope_qkv`. It is that of the `RopeSpec` with the same fields, so building either serves both."""

    op: ClassVar[str] = "rope_qkv"
