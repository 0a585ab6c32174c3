"""The mbarrier instructions."""

from collections.abc import Callable, Iterator

import numpy as np

from ..lanes import Lanes, bits_of
from ..mbarriers import MBarrier
from .operation import Operation, Step, models, no_effect

Grouping = Callable[[Lanes], Iterator[tuple[int, np.ndarray]]]


def _by_address(op: Operation, text: str) -> Grouping:
    """Returns a function that yields each mbarrier's address with the threads that name it."""
    op.type("b64")
    find_addresses = op.shared_addresses(text, op.take_space("shared"))

    def group(lanes: Lanes) -> Iterator[tuple[int, np.ndarray]]:
        addresses = find_addresses(lanes)
        for address in sorted(set(addresses.tolist())):
            yield address, lanes.index[addresses == address]

    return group


def _take_ordering(op: Operation, default: str) -> bool:
    op.take("cta", "cluster")
    return op.take(default, "relaxed") != "relaxed"


def _batches(barrier: MBarrier, threads: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """Threads arrive all at once, unless some of them belong to the next phase."""
    return [threads] if counts[threads].sum() <= barrier.room() else np.split(threads, len(threads))


@models("mbarrier.init")
def initialize(op: Operation) -> Step:
    address, count = op.operands(2)
    machine, groups, counts = op.machine, _by_address(op, address), op.source(count, "u32")

    def step(lanes: Lanes) -> None:
        for address, threads in groups(lanes):
            machine.mbarriers.create(address, int(counts[threads[0]]), threads)

    return step


@models("mbarrier.inval")
def invalidate(op: Operation) -> Step:
    machine, groups = op.machine, _by_address(op, op.operands(1)[0])

    def step(lanes: Lanes) -> None:
        for address, threads in groups(lanes):
            machine.mbarriers.invalidate(address, threads)

    return step


@models("mbarrier.arrive")
def arrive(op: Operation) -> Step:
    machine, releases, expects = op.machine, _take_ordering(op, "release"), op.take("expect_tx")
    state, address, *amount = op.operands(3) if expects else op.operands(2, 3)
    groups, target = _by_address(op, address), op.target(state, "b64")
    counts = op.source(amount[0] if amount and not expects else "1", "u32")
    sizes = op.source(amount[0] if expects else "0", "u32")

    def step(lanes: Lanes) -> None:
        for address, threads in groups(lanes):
            barrier = machine.mbarriers.find(address, threads)
            for batch in _batches(barrier, threads, counts):
                target[batch] = barrier.phase
                clock = machine.ordering.release(batch) if releases else None
                barrier.arrive(batch, int(counts[batch].sum()), int(sizes[batch].sum()), clock)

    return step


@models("mbarrier.expect_tx", "mbarrier.complete_tx")
def count_bytes(op: Operation) -> Step:
    _take_ordering(op, "relaxed")
    address, size = op.operands(2)
    machine, groups, sizes = op.machine, _by_address(op, address), op.source(size, "u32")
    sign = 1 if op.name.endswith("expect_tx") else -1

    def step(lanes: Lanes) -> None:
        for address, threads in groups(lanes):
            machine.mbarriers.find(address, threads).update(expected_bytes=sign * int(sizes[threads].sum()))

    return step


@models("cp.async.mbarrier.arrive")
def arrive_after_copies(op: Operation) -> Step:
    """Releases the threads' copies, and nothing else that they did."""
    machine, counts_as_arrival, groups = op.machine, op.take("noinc"), _by_address(op, op.operands(1)[0])
    ordering, counts = machine.ordering, op.source("1" if counts_as_arrival else "0", "u32")

    def step(lanes: Lanes) -> None:
        for address, threads in groups(lanes):
            barrier = machine.mbarriers.find(address, threads)
            for batch in _batches(barrier, threads, counts):
                copies = ordering.knowing(batch + ordering.size, ordering.tick())
                barrier.arrive(batch, int(counts[batch].sum()), 0, copies)

    return step


@models("mbarrier.try_wait", "mbarrier.test_wait")
def wait(op: Operation) -> Step:
    """Threads that find the phase unfinished get their answer only after the others have had a turn."""
    op.transfers = True
    machine, following, acquires, by_parity = op.machine, op.pc + 1, _take_ordering(op, "acquire"), op.take("parity")
    destination, address, phase = (op.operands(3, 4) if op.name.endswith("try_wait") else op.operands(3))[:3]
    groups, target = _by_address(op, address), op.target(destination, "pred")
    phases = op.source(phase, "u32" if by_parity else "b64")

    def step(lanes: Lanes) -> None:
        sleepers = 0
        for address, threads in groups(lanes):
            barrier = machine.mbarriers.find(address, threads)
            target[threads] = done = phases[threads] & 1 != barrier.phase & 1
            barrier.end_wait(threads[done], acquires)
            if not done.all():
                flags = np.zeros(machine.size, bool)
                flags[threads] = ~done
                machine.threads.sleep(following, bits_of(flags), barrier)
                sleepers |= bits_of(flags)
        machine.threads.resume(following, lanes.bits ^ sleepers)

    return step


@models("fence.mbarrier_init")
def initialization_fence(op: Operation) -> Step:
    """It serves the other blocks of a cluster, of which there are none."""
    op.require("release")
    op.require("cluster")
    return no_effect()
