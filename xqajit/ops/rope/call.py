from typing import Unpack

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks, runs
from xqajit.ops.rope import head_groups
from xqajit.ops.rope.frequencies import Rope
from xqajit.ops.rope.plan import Heads
from xqajit.ops.rope.positions import Positions
from xqajit.ops.rope.spec import RopeQkvSpec, RopeSpec
from xqajit.ops.rope.tables import RopeTables
from xqajit.runtime.view import View, array

_AXES = ("tokens", "heads", "head_size")


@op_function
def apply_rope(
    call: Call, x: Array, positions: Array, rope: Rope | RopeTables, out: Array | None = None, **_: Unpack[Launching]
) -> View:
    """Rotates `x [T, H, D]` by int32 or int64 `positions [T]`, into `out`, which may be `x` itself.

    For a `rope` with axes, `positions` may be `[3, T]`.
    """
    x = array("x", x, dtypes.FLOATS, _AXES)
    out = call.empty("out", x.shape, x.dtype) if out is None else array("out", out, [x.dtype], x.shape, written=True)
    call.allow_in_place(out, x)
    _launch(call, RopeSpec, x, positions, rope, out)
    return out


@op_function
def rope_qkv(
    call: Call,
    qkv: Array,
    positions: Array,
    rope: Rope | RopeTables,
    num_q_heads: int,
    num_kv_heads: int,
    **_: Unpack[Launching],
) -> tuple[View, ...]:
    """Splits `qkv [T, Hq + 2·Hkv, D]` into dense q, k and v, and rotates the first two by `positions [T]`.

    `qkv` is left unchanged. For a `rope` with axes, `positions` may be `[3, T]`.
    """
    qkv = array("qkv", qkv, dtypes.FLOATS, _AXES)
    q_heads, kv_heads = checks.integer("num_q_heads", num_q_heads), checks.integer("num_kv_heads", num_kv_heads)
    tokens, heads, size = qkv.shape
    if heads != q_heads + 2 * kv_heads:
        raise InputError(
            f"qkv has {heads} heads, but num_q_heads={q_heads} and num_kv_heads={kv_heads} "
            f"make {q_heads + 2 * kv_heads}"
        )
    counts = {"q": q_heads, "k": kv_heads, "v": kv_heads}
    results = tuple(call.empty(name, (tokens, count, size), qkv.dtype) for name, count in counts.items())
    _launch(call, RopeQkvSpec, qkv, positions, rope, *results)
    return results


def _launch(
    call: Call,
    kind: type[RopeSpec],
    x: View,
    positions: object,
    rope: object,
    q: View,
    k: View | None = None,
    v: View | None = None,
) -> None:
    rope = head_groups.checked_rope(rope, x)
    at = Positions.of(positions, rope, x.shape[:1])
    spec = call.stand_in(
        kind(x.shape[-1], x.dtype, rope.style, mrope=bool(at.axes), rope_tables=isinstance(rope, RopeTables))
    )
    q_heads, kv_heads = q.shape[1], k.shape[1] if k else 0
    grid, work = head_groups.work(call.plan(spec), x, (q_heads, kv_heads, kv_heads), runs.are_wide(x, q), rope, at)
    heads = Heads(
        x=x, x_strides=x.strides[:2], q=q, q_strides=q.strides[:2], k=k, v=v, q_heads=q_heads, kv_heads=kv_heads
    )
    call.launch(spec, grid, [*work, heads], [q, k, v])
