"""Bulk copies from global to shared memory, plain and through a tensor map (TMA)."""

import math
import re
from functools import lru_cache

import numpy as np

from xqajit.memory import TensorMap

from ..faults import Fault, Unsupported
from ..lanes import Lanes
from ..layouts import swizzle
from ..machine import Machine
from ..memory.generic import WINDOWS
from .memory import take_cache_policy
from .operation import Operation, Step, models, no_effect

_TENSOR_OPERAND = re.compile(r"\[\s*([^,]+?)\s*,\s*(\{.*\})\s*\]", re.S)
_RANKS = ("1d", "2d", "3d", "4d", "5d")


def _take_direction(op: Operation) -> None:
    if [modifier.partition("::")[0] for modifier in op.modifiers if modifier.startswith(("shared", "global"))] != [
        "shared",
        "global",
    ]:
        raise Unsupported("a bulk copy other than from global to shared memory")
    op.take_space("shared")
    op.take("global")
    op.require("mbarrier::complete_tx::bytes")


def _deliver(machine: Machine, chunks: np.ndarray, data: np.ndarray, thread: int, barrier_address: int) -> None:
    ordering = machine.ordering
    barrier = machine.mbarriers.find(barrier_address, np.array([thread]))
    if len(chunks):
        machine.shared.store_by_bulk_copy(chunks, data, thread, barrier.agent)
    barrier.update(expected_bytes=-data.size, clock=ordering.knowing(barrier.agent, ordering.tick()))


@models("cp.async.bulk")
def copy_bulk(op: Operation) -> Step:
    _take_direction(op)
    machine = op.machine
    destination, origin, size, barrier = op.operands(4 + take_cache_policy(op))[:4]
    finders = op.addresses(destination, "shared"), op.addresses(origin, "global"), op.addresses(barrier, "shared")
    sizes = op.source(size, "u32")

    def step(lanes: Lanes) -> None:
        columns = [lanes.index.tolist(), *(find(lanes).tolist() for find in finders)]
        for thread, target, source, barrier_address in zip(*columns, strict=True):
            if sizes[thread] % 16 or sizes[thread] >= 1 << 20:
                raise Fault("bad copy", f"{sizes[thread]} bytes are no multiple of 16 below 1 MiB", thread)
            offsets = np.arange(0, int(sizes[thread]), 16)
            data = np.empty((0, 16), np.uint8)
            if len(offsets):
                data = machine.host.load(source + offsets, 16, np.full(len(offsets), thread))
            _deliver(machine, target + offsets, data, thread, barrier_address)

    return step


@lru_cache(maxsize=64)
def _box_chunks(box: tuple[int, ...], itemsize: int) -> np.ndarray:
    """Returns the coordinates, [axis, chunk], of the first element of each 16-byte chunk of a box, in shared-memory
    order.
    """
    per_chunk = 16 // itemsize
    coordinates = np.indices((*box[:0:-1], box[0] // per_chunk)).reshape(len(box), -1)[::-1].copy()
    coordinates[0] *= per_chunk
    return coordinates


def _read_box(machine: Machine, tensor: TensorMap, corner: list[int], thread: int) -> np.ndarray:
    itemsize = tensor.itemsize
    if corner[0] * itemsize % 16:
        raise Fault("misaligned access", f"a box starts at element {corner[0]}, which is not 16-byte aligned", thread)
    coordinates = _box_chunks(tensor.box, itemsize) + np.array(corner)[:, None]
    inside = ((coordinates >= 0) & (coordinates < np.array(tensor.dims)[:, None])).all(axis=0)
    addresses = tensor.address + np.array([itemsize, *tensor.strides]) @ coordinates
    sizes = np.minimum((tensor.dims[0] - coordinates[0]) * itemsize, 16) * inside
    data, whole = np.zeros((len(sizes), 16), np.uint8), sizes == 16
    if count := np.count_nonzero(whole):
        data[whole] = machine.host.load(addresses[whole], 16, np.full(count, thread))
    if count < np.count_nonzero(inside):
        rows, offsets = np.nonzero(~whole[:, None] & (np.arange(16) < sizes[:, None]))
        data[rows, offsets] = machine.host.load(addresses[rows] + offsets, 1, np.full(len(rows), thread))[:, 0]
    return data


@models("cp.async.bulk.tensor")
def copy_tensor(op: Operation) -> Step:
    _take_direction(op)
    op.take("tile")
    machine, rank = op.machine, int(op.require(*_RANKS)[0])
    destination, origin, barrier = op.operands(3 + take_cache_policy(op))[:3]
    match = _TENSOR_OPERAND.fullmatch(origin)
    if match is None or len(corners := op.sources(match[2], "s32")) != rank:
        raise Unsupported(f"the operand `{origin}` of a {rank}-dimensional copy")
    finders = (
        op.addresses(destination, "shared"),
        op.addresses(f"[{match[1]}]", "generic"),
        op.addresses(barrier, "shared"),
    )

    def step(lanes: Lanes) -> None:
        columns = [lanes.index.tolist(), *(find(lanes).tolist() for find in finders)]
        for thread, target, map_address, barrier_address in zip(*columns, strict=True):
            tensor = machine.params.tensor_maps.get(map_address - WINDOWS["param"])
            if tensor is None:
                raise Fault("bad tensor map", "the address is not that of a __grid_constant__ tensor map", thread)
            if len(tensor.dims) != rank:
                raise Fault("bad tensor map", f"its rank is {len(tensor.dims)}, and the copy's is {rank}", thread)
            if target % 128:
                raise Fault("misaligned access", f"shared address {target:#x} is no multiple of 128", thread)
            if tensor.swizzle and tensor.box[0] * tensor.itemsize != tensor.swizzle:
                raise Unsupported("a box whose rows are shorter than the swizzle span")
            data = _read_box(machine, tensor, [int(each[thread]) for each in corners], thread)
            chunks = swizzle(target + np.arange(0, math.prod(tensor.box) * tensor.itemsize, 16), tensor.swizzle)
            _deliver(machine, chunks, data, thread, barrier_address)

    return step


@models("cp.async.bulk.prefetch")
def prefetch_bulk(op: Operation) -> Step:
    op.require("L2")
    op.require("global")
    if op.take("tensor"):
        op.require(*_RANKS)
        op.take("tile")
        op.operands(1 + take_cache_policy(op))
    else:
        op.operands(2 + take_cache_policy(op))
    return no_effect()
