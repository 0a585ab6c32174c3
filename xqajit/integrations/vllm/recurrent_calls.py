"""What a recurrent layer does in each step: one convolution and one recurrence over the whole batch."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from xqajit.integrations.serving.calls import Arguments, SlicingCall, StepArguments
from xqajit.jit.engine import Engine
from xqajit.models.recurrence import Recurrence
from xqajit.ops.conv1d import causal_conv1d
from xqajit.ops.delta_rule import gated_delta_rule
from xqajit.ops.mamba2 import mamba2

_NULL_BLOCK = 0
Views = list[dict[str, Tensor]]


def recurrent_step(
    offsets: Tensor, seq_lens: Tensor, slots: Tensor, accepted: Tensor | None, most: int
) -> StepArguments:
    batch: dict[str, Any] = {"offsets": offsets, "seq_lens": seq_lens, "state_slots": slots, "accepted": accepted}
    return StepArguments(**batch, max_q_len=most, null_slot=_NULL_BLOCK)


@dataclass(kw_only=True, eq=False)
class RecurrentCalls:
    """`gates` are the recurrence's parameters and options, by the op's names."""

    engine: Engine
    recurrence: Recurrence
    conv_weight: Tensor
    conv_bias: Tensor | None = None
    gates: Arguments = field(default_factory=dict)
    channels_first: bool = False  # the layout of the convolution's state
    batch_invariant: bool = False

    def __post_init__(self) -> None:
        self._is_mamba = self.recurrence.op == "mamba2"
        op, inputs, slices = (mamba2, _xbc, _mamba) if self._is_mamba else (gated_delta_rule, _qkv, _delta)
        self._convolve = SlicingCall(self.engine, causal_conv1d, self._convolution, inputs, self.recurrence)
        self._recur = SlicingCall(self.engine, op, self._recurrence, slices, self.recurrence)

    def __call__(self, states: tuple[Tensor, ...], step: StepArguments, projected: Tensor, *others: Tensor) -> None:
        """`others` are a delta net's g, beta and output, or Mamba2's `projected` again and its output."""
        convolved = self._convolve((projected,), states[:1], step)
        self._recur((convolved, *others), states[1:], step)

    def _convolution(self, state: Tensor) -> Arguments:
        own = {"weight": self.conv_weight, "bias": self.conv_bias, "state": state.mT if self.channels_first else state}
        return own | {"batch_invariant": self.batch_invariant}

    def _recurrence(self, state: Tensor) -> Arguments:
        """vLLM keeps a delta net's state as `[slots, Hv, V, K]`."""
        return self.gates | {"state": state if self._is_mamba else state.mT, "batch_invariant": self.batch_invariant}


def _qkv(_: Recurrence, qkv: Tensor) -> Views:
    return [{"x": qkv}]


def _xbc(layer: Recurrence, projected: Tensor) -> Views:
    """Mamba2's projection is its output's gate, then x, b and c, and then dt."""
    return [{"x": projected[:, layer.num_heads * layer.value_size : -layer.num_heads]}]


def _heads(convolved: Tensor, **shapes: tuple[int, int]) -> dict[str, Tensor]:
    parts = convolved.split_with_sizes([heads * size for heads, size in shapes.values()], 1)
    return {name: part.view(-1, *shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


def _delta(layer: Recurrence, convolved: Tensor, g: Tensor, beta: Tensor, out: Tensor) -> Views:
    if layer.by_channel:  # vLLM's KDA layers have a batch axis of 1
        g, beta, out = g[0], beta[0], out[0]
    keys, values = (layer.num_key_heads, layer.key_size), (layer.num_heads, layer.value_size)
    return [_heads(convolved, q=keys, k=keys, v=values), {"g": g}, {"beta": beta}, {"out": out}]


def _mamba(layer: Recurrence, convolved: Tensor, projected: Tensor, out: Tensor) -> Views:
    keys, values = (layer.num_key_heads, layer.key_size), (layer.num_heads, layer.value_size)
    dt = projected[:, -layer.num_heads :]
    return [_heads(convolved, x=values, b=keys, c=keys), {"dt": dt}, {"out": out.view(-1, *values)}]
