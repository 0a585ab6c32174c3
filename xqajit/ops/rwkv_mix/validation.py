"""Checks all of a block's arguments before its first launch, so that a refused call leaves the states as they were."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.jit.spec import Spec
from xqajit.ops import checks
from xqajit.ops.recurrent import batch as batches
from xqajit.ops.rwkv import RwkvSpec
from xqajit.ops.rwkv_mix.plan import MIXES
from xqajit.ops.rwkv_mix.spec import RwkvDecaySpec, RwkvGateSpec, RwkvShiftSpec
from xqajit.ops.rwkv_mix.weights import ChannelMixWeights, TimeMixWeights
from xqajit.runtime.view import View, array


class _Weights:
    def __init__(self, dtype: str) -> None:
        self._dtype = dtype

    def vector(self, name: str, value: object, *shape: int, optional: bool = False) -> None:
        if not optional or value is not None:
            array(f"weights.{name}", value, [self._dtype], shape)

    def matrix(self, name: str, value: object, *shape: int | str) -> tuple[int, ...]:
        """Only the arrays' library reads it, so it may be transposed."""
        if isinstance(value, View) and value.ndim:
            value = replace(value, strides=(*value.strides[:-1], 1))
        return array(f"weights.{name}", value, [self._dtype], shape).shape


@op_function
def check_time_mix(
    call: Call,
    x: Array,
    weights: TimeMixWeights,
    shift_state: Array,
    wkv_state: Array,
    offsets: Array | None,
    state_slots: Array | None,
    batch_invariant: bool,
    **_: Unpack[Launching],
) -> None:
    x, batch, pool = _checked_tokens(call, x, shift_state, offsets, state_slots)
    state, size = batch.state("wkv_state", wkv_state, ("heads", "key", "value")), x.shape[-1]
    heads, head_size = state.shape[1:3]
    if heads * head_size != size or state.shape != (pool, heads, head_size, head_size):
        raise InputError(
            f"wkv_state has shape {list(state.shape)}; it must be [{pool}, H, N, N] with H·N = {size}, x's channels"
        )
    call.will_write(state)
    checks.invariance(batch_invariant)
    check, is_qrwkv = _Weights(x.dtype), weights.bonus is None
    if isinstance(weights.lerp, tuple):
        if len(weights.lerp) != MIXES:
            raise InputError(f"weights.lerp has {len(weights.lerp)} arrays; it must have those of w, k, v, r and g")
        for mix, lerp in enumerate(weights.lerp):
            check.vector(f"lerp[{mix}]", lerp, size)
    else:
        check.vector("lerp", weights.lerp, MIXES, size)
    mix_rank = check.matrix("mix_up", weights.mix_up, MIXES, size, "rank")[2]
    check.matrix("mix_down", weights.mix_down, MIXES * mix_rank, size)
    check.matrix("decay_down", weights.decay_down, check.matrix("decay_up", weights.decay_up, size, "rank")[1], size)
    kv_size = check.matrix("key", weights.key, "kv_channels", size)[0]
    if not kv_size or size % kv_size or kv_size % head_size:
        raise InputError(f"weights.key has {kv_size} rows; they must be heads of {head_size} that divide the {heads}")
    check.matrix("receptance", weights.receptance, size, size)
    check.matrix("value", weights.value, kv_size, size)
    check.matrix("gate", weights.gate, size, size)
    check.matrix("output", weights.output, size, size)
    check.vector("receptance_bias", weights.receptance_bias, size, optional=True)
    check.vector("key_bias", weights.key_bias, kv_size, optional=True)
    check.vector("value_bias", weights.value_bias, kv_size, optional=True)
    check.vector("lerp_x", weights.lerp_x, size)
    check.vector("decay", weights.decay, size)
    check.vector("bonus", weights.bonus, heads, head_size, optional=True)
    checks.real("weights.norm_epsilon", weights.norm_epsilon, positive=True)
    for name, value in ("norm_weight", weights.norm_weight), ("norm_bias", weights.norm_bias):
        if is_qrwkv and value is not None:
            raise InputError(f"weights.{name} was given without weights.bonus, and QRWKV has no group norm")
        check.vector(name, value, size, optional=is_qrwkv)
    _load(call, x, [RwkvDecaySpec(x.dtype), RwkvSpec(head_size, x.dtype, "gla" if is_qrwkv else "wkv6")])


@op_function
def check_channel_mix(
    call: Call,
    x: Array,
    weights: ChannelMixWeights,
    shift_state: Array,
    offsets: Array | None,
    state_slots: Array | None,
    **_: Unpack[Launching],
) -> None:
    x = _checked_tokens(call, x, shift_state, offsets, state_slots)[0]
    check, size = _Weights(x.dtype), x.shape[-1]
    check.vector("lerp_key", weights.lerp_key, size)
    check.vector("lerp_receptance", weights.lerp_receptance, size)
    check.matrix("value", weights.value, size, check.matrix("key", weights.key, "hidden", size)[0])
    check.matrix("receptance", weights.receptance, size, size)
    _load(call, x, [])


def _checked_tokens(
    call: Call, x: object, shift_state: object, offsets: object, state_slots: object
) -> tuple[View, batches.Batch, int]:
    """The tokens, their batch, and the number of states."""
    x, batch = batches.checked("x", x, ["channels"], offsets, state_slots)
    state = batch.state("shift_state", shift_state, x.shape[-1:], [x.dtype])
    call.will_write(state)
    return x, batch, state.shape[0]


def _load(call: Call, x: View, own: Sequence[Spec]) -> None:
    """A kernel that is missing must not stop the block half way either."""
    for spec in RwkvShiftSpec(x.dtype), RwkvGateSpec(x.dtype), *own:
        call.build_all(spec)
