"""The element-wise steps of RWKV6's blocks, one launch each."""

import math
from collections.abc import Sequence
from typing import Unpack

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks, runs
from xqajit.ops.recurrent import batch as batches
from xqajit.ops.rwkv_mix.plan import ACTIVATIONS, MIXES, THREADS, Biased, Decay, Gate, Shift
from xqajit.ops.rwkv_mix.spec import RwkvDecaySpec, RwkvGateSpec, RwkvShiftSpec
from xqajit.runtime.view import View, array


@op_function
def shift(
    call: Call,
    x: Array,
    state: Array,
    lerps: Sequence[Array],
    extra: Array | None = None,
    *,
    update: bool = True,
    offsets: Array | None = None,
    state_slots: Array | None = None,
    max_q_len: int | None = None,
    **_: Unpack[Launching],
) -> View:
    """`out[m] = x + (previous − x)·(lerps[m] + extra[m])`, as `[mixes, all tokens, C]`.

    `state` holds the token before each sequence, and with `update` receives its last.
    """
    x, batch = batches.checked("x", x, ["channels"], offsets, state_slots, max_q_len)
    size, rows = x.shape[-1], math.prod(batch.shape)
    state = batch.state("state", state, [size], [x.dtype])
    if not isinstance(lerps, tuple) or not 1 <= len(lerps) <= MIXES:
        raise InputError(f"lerps must be a list of 1 to {MIXES} arrays")
    fixed = [array(f"lerps[{mix}]", lerp, [x.dtype], [size]) for mix, lerp in enumerate(lerps)]
    out = call.empty("out", (len(fixed), rows, size), x.dtype)
    learned = _optional("extra", extra, x.dtype, out.shape)
    block = Shift(
        x=x,
        x_strides=batch.strides(x)[:2],
        state=state,
        state_stride=state.strides[0],
        out=out,
        out_stride=out.strides[0],
        lerps=fixed,
        extra=learned,
        extra_strides=learned.strides[:2] if learned else (),
        mixes=len(fixed),
        size=size,
        update=checks.flag("update", update),
        wide=runs.are_wide(x, state, learned, *fixed),
    )
    if out.size:
        spec = call.stand_in(RwkvShiftSpec(x.dtype))
        sequences = batch.surveyed(call, spec, [block], state)
        call.launch(spec, _grid(rows, x), [block, sequences], [out, state if update else None])
    return out


@op_function
def decay(
    call: Call,
    r: Array,
    k: Array,
    v: Array,
    w: Array,
    biases: Sequence[Array | None],
    head_size: int,
    *,
    forget_keys: bool = False,
    **_: Unpack[Launching],
) -> tuple[View, View, View, View]:
    """Adds to each of four `[tokens, channels]` arrays its bias or None, and turns w into float32 `exp(−exp(w))`.

    `forget_keys` multiplies k by 1 − w, which gives k and v as many heads as r. An unchanged array is not copied.
    """
    r = array("r", r, dtypes.FLOATS, ("tokens", "channels"))
    (rows, size), dtype = r.shape, r.dtype
    k = array("k", k, [dtype], (rows, "kv_channels"))
    v, w, kv_size = array("v", v, [dtype], k.shape), array("w", w, [dtype], r.shape), k.shape[1]
    if checks.integer("head_size", head_size) % 8 or not kv_size or kv_size % head_size or size % kv_size:
        raise InputError(f"8, head_size={head_size}, k's width {kv_size} and r's {size} must each divide the next")
    if not isinstance(biases, tuple) or len(biases) != 4:
        raise InputError("biases must list an array or None for each of r, k, v and w")
    forget_keys = checks.flag("forget_keys", forget_keys)
    inputs = [
        Biased(x=x, stride=x.strides[0], bias=_optional(f"{x.name}'s bias", bias, dtype, x.shape[1:]))
        for x, bias in zip((r, k, v, w), biases, strict=True)
    ]
    kv_shape = r.shape if forget_keys else k.shape
    block = Decay(
        r=inputs[0],
        k=inputs[1],
        v=inputs[2],
        w=inputs[3],
        r_out=call.empty("r_out", r.shape, dtype) if inputs[0].bias else None,
        k_out=call.empty("k_out", kv_shape, dtype) if inputs[1].bias or forget_keys else None,
        v_out=call.empty("v_out", kv_shape, dtype) if inputs[2].bias or kv_shape != v.shape else None,
        w_out=call.empty("w_out", w.shape, "float32"),
        size=size,
        head_size=head_size,
        group=size // kv_size,
        forget_keys=forget_keys,
        wide=runs.are_wide(r, k, v, w, *(each.bias for each in inputs)),
    )
    call.launch(RwkvDecaySpec(dtype), _grid(rows, r), [block], [block.r_out, block.k_out, block.v_out, block.w_out])
    return block.r_out or r, block.k_out or k, block.v_out or v, block.w_out


@op_function
def gate(
    call: Call,
    x: Array,
    activation: str,
    y: Array | None = None,
    norm: tuple[Array, Array, int, float] | None = None,
    **_: Unpack[Launching],
) -> View:
    """`activation(x) · y`, both `[tokens, channels]`. `norm` is y's group norm: weight, bias, group size, epsilon."""
    x = array("x", x, dtypes.FLOATS, ("tokens", "channels"))
    (rows, size), width = x.shape, runs.width(x.dtype)
    factor, weight, bias, group_size, epsilon = _optional("y", y, x.dtype, x.shape), None, None, width, 0.0
    if norm is not None:
        if factor is None or not isinstance(norm, tuple) or len(norm) != 4:
            raise InputError("norm must be (weight, bias, group size, epsilon), and needs y")
        weight, bias = (array(f"norm[{index}]", norm[index], [x.dtype], [size]) for index in (0, 1))
        group_size, epsilon = checks.integer("norm[2]", norm[2], highest=32 * width), checks.real("norm[3]", norm[3])
        if size % group_size:
            raise InputError(f"norm has groups of {group_size}, which must divide x's {size} channels")
    lanes, groups_per_row = 1 << (runs.ceil_div(group_size, width) - 1).bit_length(), runs.ceil_div(size, group_size)
    block = Gate(
        x=x,
        x_stride=x.strides[0],
        y=factor,
        y_stride=factor.strides[0] if factor else 0,
        weight=weight,
        bias=bias,
        out=call.empty("out", x.shape, x.dtype),
        rows=rows,
        size=size,
        activation=ACTIVATIONS.index(checks.choice("activation", activation, ACTIVATIONS)),
        epsilon=epsilon,
        group_size=group_size,
        inverse_group_size=1 / group_size,
        groups_per_row=groups_per_row,
        lanes=lanes,
        wide=runs.are_wide(x, factor, weight, bias) and group_size % width == 0,
    )
    threads = runs.countable(x, rows * groups_per_row * lanes)
    call.launch(RwkvGateSpec(x.dtype), runs.ceil_div(threads, THREADS), [block], [block.out])
    return block.out


def _optional(name: str, value: object, dtype: str, shape: Sequence[int]) -> View | None:
    return None if value is None else array(name, value, [dtype], shape)


def _grid(rows: int, x: View) -> tuple[int, int]:
    return rows, runs.ceil_div(x.shape[-1], THREADS * runs.width(x.dtype))
