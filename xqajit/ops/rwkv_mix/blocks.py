"""RWKV6's two blocks: our element-wise kernels around the dense products of the arrays' own library."""

from typing import Any, TypedDict

from xqajit.errors import InputError
from xqajit.jit.engine import Engine
from xqajit.ops.rwkv import gated_linear_attention, wkv6
from xqajit.ops.rwkv_mix.call import decay, gate, shift
from xqajit.ops.rwkv_mix.plan import MIXES
from xqajit.ops.rwkv_mix.products import linear, ordered_on, require_one_library
from xqajit.ops.rwkv_mix.validation import check_channel_mix, check_time_mix
from xqajit.ops.rwkv_mix.weights import ChannelMixWeights, TimeMixWeights


class _Batch(TypedDict):
    offsets: object
    state_slots: object
    max_q_len: int | None
    engine: Engine | None


def rwkv6_time_mix(
    x: Any,
    weights: TimeMixWeights,
    shift_state: Any,
    wkv_state: Any,
    *,
    offsets: Any = None,
    state_slots: Any = None,
    max_q_len: int | None = None,
    batch_invariant: bool = False,
    stream: Any = None,
    engine: Engine | None = None,
) -> Any:
    """RWKV6's attention block, for `x [B, T, C]`, or `[tokens, C]` with `offsets [B+1]`, after its layer norm.

    `shift_state [B, C]` holds each sequence's last x, and `wkv_state [B, H, N, N]` is `wkv6`'s. Both start as zeros
    and are updated in place; `state_slots [B]` picks their rows from larger pools. `max_q_len` and `batch_invariant`
    are as in `wkv6`.
    """
    _require_weights(x, weights, TimeMixWeights)
    check_time_mix(
        x, weights, shift_state, wkv_state, offsets, state_slots, batch_invariant, stream=stream, engine=engine
    )
    batch: _Batch = {"offsets": offsets, "state_slots": state_slots, "max_q_len": max_q_len, "engine": engine}
    head_size, is_qrwkv = wkv_state.shape[-1], weights.bonus is None
    with ordered_on(x, stream):
        (probe,) = shift(x, shift_state, [weights.lerp_x], update=False, **batch)
        low = gate(linear(probe, weights.mix_down), "tanh", engine=engine)
        extra = linear(low.reshape(len(low), MIXES, low.shape[1] // MIXES).swapaxes(0, 1), weights.mix_up)
        for_w, for_k, for_v, for_r, for_g = shift(x, shift_state, tuple(weights.lerp), extra, **batch)

        products = linear(for_r, weights.receptance), linear(for_k, weights.key), linear(for_v, weights.value)
        rate = linear(gate(linear(for_w, weights.decay_down), "tanh", engine=engine), weights.decay_up)
        biases = weights.receptance_bias, weights.key_bias, weights.value_bias, weights.decay
        flat = decay(*products, rate, biases, head_size, forget_keys=is_qrwkv, engine=engine)
        r, k, v, w = (array.reshape(*x.shape[:-1], array.shape[1] // head_size, head_size) for array in flat)

        if is_qrwkv:
            y = gated_linear_attention(r, k, v, w, wkv_state, batch_invariant=batch_invariant, **batch)
            activation, norm = "sigmoid", None
        else:
            y, activation = wkv6(r, k, v, w, weights.bonus, wkv_state, batch_invariant=batch_invariant, **batch), "silu"
            norm = weights.norm_weight, weights.norm_bias, head_size, weights.norm_epsilon
        gated = gate(linear(for_g, weights.gate), activation, y.reshape(for_g.shape), norm, engine=engine)
        return linear(gated, weights.output).reshape(x.shape)


def rwkv6_channel_mix(
    x: Any,
    weights: ChannelMixWeights,
    shift_state: Any,
    *,
    offsets: Any = None,
    state_slots: Any = None,
    stream: Any = None,
    engine: Engine | None = None,
) -> Any:
    """RWKV6's feed-forward block. The arguments are as in `rwkv6_time_mix`, with a `shift_state` of its own."""
    _require_weights(x, weights, ChannelMixWeights)
    check_channel_mix(x, weights, shift_state, offsets, state_slots, stream=stream, engine=engine)
    with ordered_on(x, stream):
        lerps = weights.lerp_key, weights.lerp_receptance
        for_k, for_r = shift(x, shift_state, lerps, offsets=offsets, state_slots=state_slots, engine=engine)
        value = linear(gate(linear(for_k, weights.key), "squared_relu", engine=engine), weights.value)
        return gate(linear(for_r, weights.receptance), "sigmoid", value, engine=engine).reshape(x.shape)


def _require_weights(x: object, weights: object, kind: type) -> None:
    if not isinstance(weights, kind):
        raise InputError(f"weights must be an xqajit.{kind.__name__}, not {type(weights).__name__}")
    require_one_library(x, vars(weights))
