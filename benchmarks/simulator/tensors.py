"""Launches somebody else's kernel on torch's CPU tensors."""

import struct
from collections.abc import Sequence
from dataclasses import replace

import torch

from benchmarks.simulator.cubin import Cubin
from benchmarks.simulator.gpu import Dimensions, SimulatedGpu, Span
from xqajit.memory import TensorMap

# An int is 32 bits wide, None is a null pointer, and a tuple is a struct.
Member = int | float | torch.Tensor | None
Argument = Member | TensorMap | tuple[Member, ...]


def span_of(tensor: torch.Tensor) -> Span:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return Span(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize, writable=True)


def launch_on_tensors(
    gpu: SimulatedGpu, cubin: Cubin, grid: Dimensions, block: Dimensions, shared: int, arguments: Sequence[Argument]
) -> None:
    """A tensor map must lie within one of the tensors."""
    structs = [each if isinstance(each, tuple) else (each,) for each in arguments]
    mapping = gpu.map(span_of(member) for each in structs for member in each if isinstance(member, torch.Tensor))

    def pack(argument: Argument) -> bytes | TensorMap:
        if isinstance(argument, TensorMap):
            return replace(argument, address=mapping(argument.address))
        members = argument if isinstance(argument, tuple) else (argument,)
        codes = ["i" if isinstance(x, int) else "f" if isinstance(x, float) else "Q" for x in members]
        values = [mapping(x.data_ptr()) if isinstance(x, torch.Tensor) else x or 0 for x in members]
        return struct.pack("".join(codes), *values)

    gpu.launch(cubin, grid, block, shared, [pack(argument) for argument in arguments], mapping)
