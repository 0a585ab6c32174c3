"""fla-core's recurrent kernels. What they need in another form is converted before the timing."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from torch.nn import functional

from benchmarks.workloads.base import Inputs, Run


def _run(op: str, kernel: str, *arrays: Any, **options: Any) -> Run:
    function: Callable[..., Any] = getattr(import_module(f"fla.ops.{op}"), f"{kernel}_{op}")
    return lambda: function(*arrays, **options, output_final_state=True)[0]


def delta_rule(op: str, kernel: str, inputs: Inputs) -> Run:
    arrays = {name: inputs[name] for name in ("q", "k", "v", "g", "beta")}
    return _run(op, kernel, **arrays, initial_state=inputs["state"], use_qk_l2norm_in_kernel=True)


def mamba2(op: str, kernel: str, inputs: Inputs) -> Run:
    """fla's linear attention with a decay for each head, which takes no groups and no step."""
    x, step = inputs["x"], functional.softplus(inputs["dt"])
    c, b = (inputs[name].repeat_interleave(x.shape[2] // inputs[name].shape[2], 2) for name in "cb")
    arrays = c, b, (x * step[..., None]).to(x.dtype), step * inputs["a"]
    return _run(op, kernel, *arrays, scale=1.0, initial_state=inputs["state"].mT.contiguous())


def rwkv6(op: str, kernel: str, inputs: Inputs) -> Run:
    """fla takes the decay's logarithm."""
    arrays = inputs["r"], inputs["k"], inputs["v"], inputs["w"].log(), *([inputs["u"]] if "u" in inputs else [])
    return _run(op, kernel, *arrays, scale=1.0, initial_state=inputs["state"])


def convolution(inputs: Inputs) -> Run:
    """fla's state has the channels first, and one older input."""
    code, x = import_module("fla.modules.causal_conv1d"), inputs["x"]
    state, options = (
        functional.pad(inputs["state"].mT, (1, 0)).contiguous(),
        {"weight": inputs["weight"], "activation": "silu"},
    )
    if x.shape[1] == 1:
        return lambda: code.causal_conv1d_update(x, state, **options)[0]
    return lambda: code.causal_conv1d(x, initial_state=state, output_final_state=True, **options)[0]
