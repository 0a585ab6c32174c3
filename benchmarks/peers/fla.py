"""fla-core's RWKV6 kernels."""

from importlib import import_module

from benchmarks.workloads.base import Inputs, Run


def rwkv6(kernel: str, inputs: Inputs) -> Run:
    function = getattr(import_module("fla.ops.rwkv6"), kernel)
    arrays = inputs["r"], inputs["k"], inputs["v"], inputs["w"].log(), inputs["u"]  # it takes the decay's logarithm
    return lambda: function(*arrays, scale=1.0, initial_state=inputs["state"], output_final_state=True)[0]
