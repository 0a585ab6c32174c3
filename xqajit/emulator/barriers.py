"""A block's sixteen named barriers, and the barriers of its warps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from .clocks import Clock
from .faults import Fault
from .lanes import WARP, Lanes, first_thread, span_bits

if TYPE_CHECKING:
    from .machine import Machine

Reduction = Callable[[Lanes, int, int], None]  # takes the waiters, the number of true votes and the number of votes


@dataclass
class _Barrier:
    expected: int | None  # None for all threads that have not exited
    clock: Clock
    arrived: int = 0  # as hardware counts: 32 for each warp
    stragglers: int = 0  # threads whose warp has not all arrived
    waiting: list[tuple[int, int, Reduction | None]] = field(default_factory=list)
    true_votes: int = 0
    votes: int = 0


class Barriers:
    def __init__(self, machine: "Machine") -> None:
        self._machine = machine
        self._active: dict[int, _Barrier] = {}
        self._at_warp_barrier: dict[int, int] = {}
        self._member_masks = np.zeros(machine.size, np.uint32)

    def arrive(
        self,
        pc: int,
        lanes: Lanes,
        number: int,
        expected: int | None,
        waits: bool,
        vote: tuple[np.ndarray, Reduction] | None = None,
    ) -> None:
        machine = self._machine
        if not 0 <= number < 16:
            raise Fault("bad barrier", f"there is no barrier {number}")
        if expected is not None and (expected % WARP or not 0 < expected <= machine.size):
            raise Fault("bad barrier", f"{expected} is not a count of whole warps in a block of {machine.size} threads")
        barrier = self._active.setdefault(number, _Barrier(expected, machine.ordering.blank))
        if (barrier.expected or machine.size) != (expected or machine.size):
            raise Fault("bad barrier", f"barrier {number} is given the counts {barrier.expected} and {expected}")
        if expected and len(lanes.warps) > (room := (expected - barrier.arrived) // WARP):
            first = lanes.bits & span_bits(0, lanes.warps[room] * WARP)
            for bits in (first, lanes.bits ^ first):
                self.arrive(pc, machine.lane_sets[bits], number, expected, waits, vote)
            return
        barrier.clock = barrier.clock.merge(machine.ordering.release(lanes.index))
        if lanes.unit >= WARP:
            barrier.arrived += WARP * len(lanes.warps)
        else:
            barrier.stragglers |= lanes.bits
        if vote:
            barrier.true_votes += int(np.count_nonzero(vote[0][lanes.select]))
            barrier.votes += len(lanes.index)
        if waits:
            barrier.waiting.append((pc, lanes.bits, vote[1] if vote else None))
        else:
            machine.threads.resume(pc + 1, lanes.bits)
        self._try_to_open(number)

    def sync_warps(self, pc: int, lanes: Lanes, member_masks: np.ndarray) -> None:
        """Models `bar.warp.sync`, whose members may arrive by different instructions."""
        machine = self._machine
        if not np.count_nonzero((member_masks != lanes.ballots)[lanes.select]):
            for warp in lanes.by_warp:
                machine.ordering.synchronize(warp)
            machine.threads.resume(pc + 1, lanes.bits)
            return
        machine.check_own_membership(lanes, member_masks)
        self._member_masks[lanes.select] = member_masks[lanes.select]
        self._at_warp_barrier[pc] = self._at_warp_barrier.get(pc, 0) | lanes.bits
        self._try_to_open_warps()

    def notice_exits(self) -> None:
        for number in list(self._active):
            self._try_to_open(number)
        if self._at_warp_barrier:
            self._try_to_open_warps()

    def deadlock(self) -> Fault:
        for pc, bits in self._at_warp_barrier.items():
            return Fault("deadlock", "some lanes in the member mask never reach a warp barrier", first_thread(bits), pc)
        number, barrier = next((number, each) for number, each in self._active.items() if each.waiting)
        pc, bits, _ = barrier.waiting[0]
        detail = f"barrier {number} has {barrier.arrived} of {self._needed(barrier)} threads, and no other can arrive"
        return Fault("deadlock", detail, first_thread(bits), pc)

    def _needed(self, barrier: _Barrier) -> int:
        machine = self._machine
        if barrier.expected in (None, machine.size):
            return WARP * len(machine.lane_sets[machine.threads.live].warps)
        return barrier.expected or 0

    def _try_to_open(self, number: int) -> None:
        machine, barrier = self._machine, self._active[number]
        if barrier.stragglers:
            for warp in machine.lane_sets[barrier.stragglers].warps:
                members = span_bits(warp * WARP, WARP)
                if not members & machine.threads.live & ~barrier.stragglers:
                    barrier.stragglers &= ~members
                    barrier.arrived += WARP
        needed = self._needed(barrier)
        if barrier.expected and sum(bits for _, bits, _ in barrier.waiting) != machine.threads.live:
            needed = barrier.expected  # a warp that arrived and then exited must not count twice
        if barrier.arrived < needed:
            return
        del self._active[number]
        waiters = sum(bits for _, bits, _ in barrier.waiting)
        if not waiters:
            return
        if waiters == machine.threads.live and barrier.expected in (None, machine.size):
            machine.ordering.synchronize(np.arange(machine.size))  # threads that exited count as arrived
            machine.shared.shadow.thread_reads.clear()
        else:
            machine.ordering.acquire(machine.lane_sets[waiters].index, barrier.clock)
        for pc, bits, reduction in barrier.waiting:
            if reduction:
                reduction(machine.lane_sets[bits], barrier.true_votes, barrier.votes)
            machine.threads.resume(pc + 1, bits)

    def _try_to_open_warps(self) -> None:
        machine = self._machine
        complete = machine.with_all_members(machine.lane_sets[sum(self._at_warp_barrier.values())], self._member_masks)
        if not complete:
            return
        for warp in machine.lane_sets[complete].by_warp:
            masks = self._member_masks[warp]
            for mask in set(masks.tolist()):
                machine.ordering.synchronize(warp[masks == mask])
        for pc, bits in self._at_warp_barrier.items():
            machine.threads.resume(pc + 1, bits & complete)
        self._at_warp_barrier = {pc: left for pc, bits in self._at_warp_barrier.items() if (left := bits & ~complete)}
