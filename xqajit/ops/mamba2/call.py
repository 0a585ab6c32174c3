from typing import Unpack

from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops.mamba2.spec import Mamba2Spec, MambaGates
from xqajit.ops.recurrent import batch as batches
from xqajit.ops.recurrent.blocks import Numbers, number_types
from xqajit.ops.recurrent.launch import Recurrence, launch_recurrence, require_shared_heads, result
from xqajit.runtime.view import View, array


@op_function
def mamba2(
    call: Call,
    x: Array,
    dt: Array,
    a: Array,
    b: Array,
    c: Array,
    state: Array,
    *,
    d: Array | None = None,
    dt_bias: Array | None = None,
    out: Array | None = None,
    offsets: Array | None = None,
    state_slots: Array | None = None,
    max_q_len: int | None = None,
    seq_lens: Array | None = None,
    null_slot: int | None = None,
    accepted: Array | None = None,
    batch_invariant: bool = False,
    **_: Unpack[Launching],
) -> View:
    """Mamba2: `Δ = softplus(dt + dt_bias)`, `S = exp(Δ·a)·S + Δ·x ⊗ b`, then `y = S·c + d·x`.

    Token arrays start with `[B, T]`, or with `[tokens]` beside `offsets [B+1]`. Then x is `[H, P]`, dt is `[H]`, and
    b and c are `[G, N]`. a, d and dt_bias are `[H]`, and `state [slots, H, P, N]` is updated in place.
    docs/recurrent.md explains the batch arguments. Returns y, shaped like x.
    """
    x, batch = batches.checked(
        "x", x, ("heads", "head_size"), offsets, state_slots, max_q_len, seq_lens, null_slot, accepted, batch_invariant
    )
    b = array("b", b, [x.dtype], (*batch.shape, "groups", "state_size"))
    require_shared_heads(b, x)
    c, (heads, head_size), types = array("c", c, [x.dtype], b.shape), x.shape[-2:], number_types(x)
    dt = array("dt", dt, types, (*batch.shape, heads), any_strides=True)
    gates = MambaGates(
        dt=Numbers.of(dt, batch.strides(dt)),
        a=Numbers.of_heads(array("a", a, types, [heads])),
        d=Numbers.of_heads(None if d is None else array("d", d, types, [heads])),
        dt_bias=Numbers.of_heads(None if dt_bias is None else array("dt_bias", dt_bias, types, [heads])),
    )
    spec = Mamba2Spec(head_size, b.shape[-1], x.dtype)
    state = batch.state("state", state, (heads, head_size, b.shape[-1]))
    recurrence = Recurrence(batch, c, b, x, result(call, out, x), state, 1.0, gates, values_first=True)
    return launch_recurrence(call, spec, recurrence)
