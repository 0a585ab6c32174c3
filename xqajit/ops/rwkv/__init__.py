"""RWKV6's recurrence, and the gated linear attention of its QRWKV variant."""

from typing import Any

from xqajit.jit.op import Op, register
from xqajit.ops.rwkv.call import gated_linear_attention, wkv6
from xqajit.ops.rwkv.cases import cases
from xqajit.ops.rwkv.plan import plan
from xqajit.ops.rwkv.spec import RwkvSpec

__all__ = ["RwkvSpec", "gated_linear_attention", "wkv6"]


def _either(*arguments: Any, **options: Any) -> Any:
    """A kernel is called like the function of its kind, and only `wkv6` has a u."""
    has_u = "u" in options or len(arguments) + ("state" in options) > 5
    return (wkv6 if has_u else gated_linear_attention)(*arguments, **options)


register(Op(RwkvSpec, plan, _either, cases))
