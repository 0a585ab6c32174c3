"""A rotary embedding that the caller has tabulated, as FlashAttention's users do."""

from dataclasses import dataclass
from typing import Any

from xqajit.errors import InputError
from xqajit.ops import checks
from xqajit.ops.rope.frequencies import STYLES
from xqajit.runtime.arguments import ArrayGroup
from xqajit.runtime.params import Block, Strides, member
from xqajit.runtime.view import View, array


@dataclass(frozen=True, eq=False)
class RopeTables(ArrayGroup):
    """Takes a `Rope`'s place in `decode_attention`, `apply_rope` and `rope_qkv`, with angles that are read from arrays.

    `cos` and `sin` are float32, float16 or bfloat16 `[positions, rotary_dim/2]`, on the call's device. `style` is that
    of a `Rope`. A token whose position lies outside the tables becomes NaN.
    """

    cos: Any
    sin: Any
    style: str = "neox"

    @property
    def rotary_dim(self) -> int:
        return 2 * self.cos.shape[1]


class Tables(Block):
    """The block that templates/common/rope_tables.cuh reads."""

    rope_cos: View = member("const void*")
    rope_sin: View = member("const void*")
    rope_strides: Strides = member("i64", 2)  # They step over the positions of the cosines and of the sines.
    rope_positions: int = member("i64")
    rope_type: int = member("int")

    @classmethod
    def of(cls, tables: RopeTables) -> "Tables":
        cos = array("rope.cos", tables.cos, checks.ANY_FLOAT, ("positions", "pairs"))
        sin = array("rope.sin", tables.sin, [cos.dtype], cos.shape)
        checks.choice("rope.style", tables.style, STYLES)
        if not cos.size:
            raise InputError(f"rope.cos has shape {list(cos.shape)}; it needs at least one position and one pair")
        return cls(
            rope_cos=cos,
            rope_sin=sin,
            rope_strides=(cos.strides[0], sin.strides[0]),
            rope_positions=cos.shape[0],
            rope_type=checks.ANY_FLOAT.index(cos.dtype),
        )
