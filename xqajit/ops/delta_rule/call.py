from typing import Unpack

from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks
from xqajit.ops.delta_rule.spec import DeltaGates, GatedDeltaRuleSpec
from xqajit.ops.recurrent import batch as batches
from xqajit.ops.recurrent.blocks import Numbers, number_types
from xqajit.ops.recurrent.launch import Recurrence, launch_recurrence, require_shared_heads, result
from xqajit.runtime.view import View, array


@op_function
def gated_delta_rule(
    call: Call,
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    state: Array,
    *,
    scale: float | None = None,
    normalize: bool = False,
    a_log: Array | None = None,
    dt_bias: Array | None = None,
    lower_bound: float | None = None,
    beta_scale: float = 1.0,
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
    """A delta net: `S *= exp(g)`, `S += k ⊗ beta·(v − kᵀS)`, then `y = scale·qᵀS`, with `K**-0.5` by default.

    Token arrays start with `[B, T]`, or with `[tokens]` beside `offsets [B+1]`. Then q and k are `[Hk, K]`, v is
    `[Hv, V]`, beta `[Hv]`, and g `[Hv]`, or `[Hv, K]` for KDA. `state [slots, Hv, K, V]` is updated in place.
    `normalize` gives q and k unit length first. With `a_log [Hv]` the gates are raw: `beta = sigmoid(beta)` and
    `g = −exp(a_log)·softplus(g + dt_bias)`, or `g = lower_bound·sigmoid(exp(a_log)·(g + dt_bias))`. `beta_scale`
    multiplies beta last. docs/recurrent.md explains the batch arguments. Returns y, shaped like v.
    """
    q, batch = batches.checked(
        "q",
        q,
        ("key_heads", "key_size"),
        offsets,
        state_slots,
        max_q_len,
        seq_lens,
        null_slot,
        accepted,
        batch_invariant,
    )
    k, v = array("k", k, [q.dtype], q.shape), array("v", v, [q.dtype], (*batch.shape, "value_heads", "value_size"))
    require_shared_heads(q, v)
    key_size, (heads, value_size), types = q.shape[-1], v.shape[-2:], number_types(q)
    by_channel = isinstance(g, View) and g.ndim == q.ndim
    gate_shape = (heads, key_size) if by_channel else (heads,)
    g = array("g", g, types, (*batch.shape, *gate_shape), any_strides=not by_channel)
    beta = array("beta", beta, types, (*batch.shape, heads), any_strides=True)
    for name, value in ("dt_bias", dt_bias), ("lower_bound", lower_bound):
        if a_log is None and value is not None:
            raise InputError(f"{name} was given without a_log, and only raw gates have one")
    bias = None if dt_bias is None else array("dt_bias", dt_bias, types, gate_shape)
    gates = DeltaGates(
        g=Numbers.of(g, batch.strides(g)),
        beta=Numbers.of(beta, batch.strides(beta)),
        a_log=Numbers.of_heads(None if a_log is None else array("a_log", a_log, types, [heads])),
        dt_bias=Numbers.of_heads(bias),
        lower_bound=0.0 if lower_bound is None else _negative("lower_bound", lower_bound),
        has_lower_bound=lower_bound is not None,
        beta_scale=checks.real("beta_scale", beta_scale),
        normalize=checks.flag("normalize", normalize),
    )
    spec = GatedDeltaRuleSpec(key_size, value_size, q.dtype, by_channel)
    state = batch.state("state", state, (heads, key_size, value_size))
    scale = spec.head_size**-0.5 if scale is None else checks.real("scale", scale)
    y = result(call, out, v)
    recurrence = Recurrence(batch, q, k, v, y, state, scale, gates, [g, bias] * by_channel, may_grow=a_log is None)
    return launch_recurrence(call, spec, recurrence)


def _negative(name: str, value: object) -> float:
    if (number := checks.real(name, value)) >= 0:
        raise InputError(f"{name}={value!r} must be negative, since it bounds the logarithm of a decay")
    return number
