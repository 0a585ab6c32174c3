from typing import Unpack

from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks
from xqajit.ops.recurrent import batch as batches
from xqajit.ops.recurrent.blocks import Numbers, number_types
from xqajit.ops.recurrent.launch import Recurrence, launch_recurrence, require_shared_heads
from xqajit.ops.rwkv.spec import RwkvGates, RwkvSpec
from xqajit.runtime.view import View, array


@op_function
def wkv6(
    call: Call,
    r: Array,
    k: Array,
    v: Array,
    w: Array,
    u: Array,
    state: Array,
    *,
    offsets: Array | None = None,
    state_slots: Array | None = None,
    max_q_len: int | None = None,
    seq_lens: Array | None = None,
    null_slot: int | None = None,
    accepted: Array | None = None,
    batch_invariant: bool = False,
    **_: Unpack[Launching],
) -> View:
    """RWKV6's recurrence: `y[j] = Σ_i r[i]·(S[i,j] + u[i]·k[i]·v[j])`, then `S[i,j] = w[i]·S[i,j] + k[i]·v[j]`.

    r, k, v and w are `[B, T, H, N]`, or `[tokens, H, N]` with `offsets [B+1]`; k and v may have fewer heads, and u is
    `[H, N]`. `state [slots, H, N, N]` is updated in place. docs/recurrent.md explains the batch arguments. Returns y,
    shaped like r.
    """
    r, batch = batches.checked(
        "r", r, ("heads", "head_size"), offsets, state_slots, max_q_len, seq_lens, null_slot, accepted, batch_invariant
    )
    return _launch(call, batch, r, k, v, w, state, array("u", u, number_types(r), r.shape[-2:]), 1.0)


@op_function
def gated_linear_attention(
    call: Call,
    r: Array,
    k: Array,
    v: Array,
    w: Array,
    state: Array,
    *,
    scale: float | None = None,
    offsets: Array | None = None,
    state_slots: Array | None = None,
    max_q_len: int | None = None,
    seq_lens: Array | None = None,
    null_slot: int | None = None,
    accepted: Array | None = None,
    batch_invariant: bool = False,
    **_: Unpack[Launching],
) -> View:
    """`S[i,j] = w[i]·S[i,j] + k[i]·v[j]`, then `y[j] = scale·Σ_i r[i]·S[i,j]`, with `N**-0.5` as the default scale.

    The arrays and the batch arguments are those of `wkv6`.
    """
    r, batch = batches.checked(
        "r", r, ("heads", "head_size"), offsets, state_slots, max_q_len, seq_lens, null_slot, accepted, batch_invariant
    )
    scale = max(1, r.shape[-1]) ** -0.5 if scale is None else checks.real("scale", scale)
    return _launch(call, batch, r, k, v, w, state, None, scale)


def _launch(
    call: Call,
    batch: batches.Batch,
    r: View,
    k: object,
    v: object,
    w: object,
    state: object,
    u: View | None,
    scale: float,
) -> View:
    heads, size = r.shape[-2:]
    k = array("k", k, [r.dtype], (*batch.shape, "kv_heads", size))
    require_shared_heads(k, r)
    v, w = array("v", v, [r.dtype], k.shape), array("w", w, number_types(r), r.shape)
    state, y = batch.state("state", state, (heads, size, size)), call.empty("y", r.shape, r.dtype)
    gates = RwkvGates(w=Numbers.of(w, batch.strides(w)), u=Numbers.of_heads(u))
    spec = RwkvSpec(size, r.dtype, "wkv6" if u else "gla")
    return launch_recurrence(call, spec, Recurrence(batch, r, k, v, y, state, scale, gates, [w, u]))
