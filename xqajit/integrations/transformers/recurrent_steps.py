"""transformers' functions for the steps of a recurrent layer, on our kernels.

Each takes the engine's handle and then its namesake's arguments. It returns NotImplemented for a call that the kernels
do not take, before it has changed anything.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import xqajit.integrations.torch  # noqa: F401, for the ops that it defines
from xqajit.ops.conv1d.spec import WIDTHS
from xqajit.ops.recurrent.spec import LARGEST_SIZE

_ACTIVATIONS = {None: None, "silu": "silu", "swish": "silu"}
ops = torch.ops.xqajit


def convolve(
    engine: str | None,
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **_: Any,
) -> Any:
    if dilation != 1:
        return NotImplemented
    zeros = hidden_states.new_zeros(len(hidden_states), len(weight), weight.shape[-1] - 1)
    return _convolve(engine, hidden_states, zeros, weight, bias, activation)


def update_convolution(
    engine: str | None,
    hidden_states: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    """transformers may keep more inputs than the next token needs, so the kernel reads a copy of the newest."""
    kept = conv_state.shape[-1]
    inputs = torch.cat([conv_state, hidden_states], dim=-1)
    y = _convolve(
        engine, hidden_states, conv_state[..., kept + 1 - weight.shape[-1] :].clone(), weight, bias, activation
    )
    if y is not NotImplemented:
        conv_state.copy_(inputs[..., -kept:])
    return y


def _convolve(
    engine: str | None, x: Tensor, history: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None
) -> Any:
    """transformers has the channels before the tokens."""
    if weight.shape[-1] not in WIDTHS or activation not in _ACTIVATIONS:
        return NotImplemented
    options = {"bias": _gate(bias, x), "activation": _ACTIVATIONS[activation], "engine": engine}
    return ops.causal_conv1d(_rows(x.mT), _gate(weight, x), history.mT, **options).mT


def delta_rule(
    engine: str | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> Any:
    """It serves a prefill and a decode, of a delta net and of KDA."""
    if not _are_sizes(key.shape[-1], value.shape[-1]):
        return NotImplemented
    state = _new_state(initial_state, value, key.shape[-1], value.shape[-1])
    arrays = *(_rows(x.to(value.dtype)) for x in (query, key, value)), _gate(g, value), _gate(beta, value)
    y = ops.gated_delta_rule(*arrays, state, normalize=use_qk_l2norm_in_kernel, engine=engine)
    return y, state if output_final_state else None


def scan_mamba2(
    engine: str | None,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int | None = None,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    z: Tensor | None = None,
    **_: Any,
) -> Any:
    x = hidden_states
    if not dt_softplus or z is not None or not _are_sizes(x.shape[-1], B.shape[-1]):
        return NotImplemented
    if tuple(dt_limit) != (0.0, math.inf):  # the softplus rises, so its argument can take the limits
        dt, dt_bias = (dt.float() + (0 if dt_bias is None else dt_bias)).clamp(*map(_softplus_inverse, dt_limit)), None
    state = _new_state(initial_states, x, x.shape[-1], B.shape[-1])
    y = _mamba2(engine, x, dt, A, B, C, state, D, dt_bias)
    return (y, state) if return_final_states else y


def update_mamba2(
    engine: str | None,
    state: Tensor,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **_: Any,
) -> Any:
    """A Mamba2 layer has spread each head's dt, A, D and dt_bias over that head's channels."""
    if not dt_softplus or not _are_sizes(*state.shape[-2:]):
        return NotImplemented
    d, bias = (None if spread is None else spread[:, 0] for spread in (D, dt_bias))
    x, dt, b, c = (tensor[:, None] for tensor in (hidden_states, dt[..., 0], B, C))
    y = _mamba2(engine, x, dt, A[:, 0, 0], b, c, state, d, bias)[:, 0]
    return y if z is None else y * torch.nn.functional.silu(z)


def _mamba2(
    engine: str | None,
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    state: Tensor,
    d: Tensor | None,
    dt_bias: Tensor | None,
) -> Any:
    arrays = _rows(x), _gate(dt, x), _gate(a, x), _rows(b.to(x.dtype)), _rows(c.to(x.dtype)), state
    return ops.mamba2(*arrays, d=_gate(d, x), dt_bias=_gate(dt_bias, x), engine=engine)


def _are_sizes(*sizes: int) -> bool:
    return all(size % 16 == 0 and size <= LARGEST_SIZE for size in sizes)


def _new_state(initial: Tensor | None, values: Tensor, *sizes: int) -> Tensor:
    """transformers may keep the initial state, to go back to it."""
    if initial is None:
        return values.new_zeros(len(values), values.shape[-2], *sizes, dtype=torch.float32)
    return initial.to(torch.float32, copy=True, memory_format=torch.contiguous_format)


def _rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _gate(tensor: Tensor | None, tokens: Tensor) -> Tensor | None:
    return None if tensor is None else _rows(tensor if tensor.dtype == tokens.dtype else tensor.float())


def _softplus_inverse(y: float) -> float:
    return y + math.log(-math.expm1(-y)) if y > 0 else -math.inf


RECURRENCES: dict[str, Callable[..., Any]] = {
    "torch_chunk_gated_delta_rule": delta_rule,
    "torch_recurrent_gated_delta_rule": delta_rule,
    "chunk_kimi_delta_attention": delta_rule,
    "recurrent_kimi_delta_attention": delta_rule,
    "mamba2_chunk_scan": scan_mamba2,
    "mamba2_selective_state_update": update_mamba2,
}
STEPS: dict[str, Callable[..., Any]] = {
    **RECURRENCES,
    "causal_conv1d_fn": convolve,
    "causal_conv1d_update": update_convolution,
}
