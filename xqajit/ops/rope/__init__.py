"""Rotary position embeddings."""

from typing import Any

from xqajit.jit.op import Op, register
from xqajit.ops.rope.call import apply_rope, rope_qkv
from xqajit.ops.rope.cases import cases
from xqajit.ops.rope.frequencies import Rope
from xqajit.ops.rope.plan import plan
from xqajit.ops.rope.spec import RopeSpec

__all__ = ["Rope", "RopeSpec", "apply_rope", "rope_qkv"]


def _either(*arguments: Any, **options: Any) -> Any:
    """The kernel is called like either function, and only `rope_qkv` has head counts."""
    has_counts = "num_kv_heads" in options or len(arguments) > 4
    return (rope_qkv if has_counts else apply_rope)(*arguments, **options)


register(Op(RopeSpec, plan, _either, cases))
