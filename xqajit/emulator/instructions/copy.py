"""`cp.async`: each thread's asynchronous copies from global to shared memory."""

import numpy as np

from ..faults import Fault, Unsupported
from ..lanes import Lanes
from ..memory.access import check_alignment
from .memory import PREFETCH_SIZES, take_cache_policy
from .operation import Operation, Step, models


@models("cp.async.cg", "cp.async.ca")
def copy_async(op: Operation) -> Step:
    machine = op.machine
    op.require("shared", "shared::cta")
    op.require("global")
    op.take(*PREFETCH_SIZES)
    policies = take_cache_policy(op)
    operands = op.operands(3 + policies, 4 + policies)
    destination, origin, size, *extra = operands[: len(operands) - policies]
    find_targets, find_sources = op.addresses(destination, "shared"), op.addresses(origin, "global")
    width = op.immediate(size)
    if width not in ((16,) if op.name.endswith("cg") else (4, 8, 16)):
        raise Unsupported(f"{op.name} of {width} bytes")
    flag = op.register(extra[0].lstrip("!")) if extra else None
    ignored = op.predicate(extra[0]) if flag and flag.itemsize == 1 else None
    source_sizes = op.source(extra[0] if extra and not ignored else size, "u32")

    def read_partly(sources: np.ndarray, sizes: np.ndarray, threads: np.ndarray) -> np.ndarray:
        if sizes.max() > width:
            raise Fault("bad copy", f"the source size {sizes.max()} is above {width}", threads[sizes.argmax()])
        data = np.zeros((len(threads), width), np.uint8)
        whole = sizes == width
        if whole.any():
            data[whole] = machine.host.load(sources[whole], width, threads[whole])
        partial = ~whole & (sizes != 0)
        if partial.any():
            check_alignment("global", sources[partial], width, threads[partial])
            rows, offsets = np.nonzero(partial[:, None] & (np.arange(width) < sizes[:, None]))
            data[rows, offsets] = machine.host.load(sources[rows] + offsets, 1, threads[rows])[:, 0]
        return data

    def step(lanes: Lanes) -> None:
        sizes = (source_sizes * ~ignored() if ignored else source_sizes)[lanes.select]
        if np.count_nonzero(sizes != width):
            data = read_partly(find_sources(lanes), sizes, lanes.index)
        else:
            data = machine.host.load(find_sources(lanes), width, lanes.index)
        machine.shared.store_by_copy(find_targets(lanes), data, lanes.index)
        machine.threads.note_progress()

    return step


@models("cp.async.commit_group")
def commit_copies(op: Operation) -> Step:
    machine = op.machine
    return lambda lanes: machine.copy_groups.commit(lanes.index)


@models("cp.async.wait_group", "cp.async.wait_all")
def wait_for_copies(op: Operation) -> Step:
    machine, commits = op.machine, op.name.endswith("all")
    still_pending = 0 if commits else op.immediate(op.operands(1)[0])
    copied = machine.ordering.copied

    def step(lanes: Lanes) -> None:
        if commits:
            machine.copy_groups.commit(lanes.index)
        copied[lanes.select] = np.maximum(
            copied[lanes.select], machine.copy_groups.completed(lanes.index, still_pending)
        )

    return step
