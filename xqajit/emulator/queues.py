"""Asynchronous work that is committed in groups and waited for: `cp.async` and `wgmma`.

Its results appear at once. A wait only changes what may be touched without a fault.
"""

from typing import TYPE_CHECKING

import numpy as np

from .clocks import Ordering
from .faults import Fault
from .lanes import WARP, Lanes, first_thread, span_bits
from .registers import Register

if TYPE_CHECKING:
    from .instructions.operation import Instruction

_DEPTH = 64


class Groups:
    """The times at which each thread committed its latest groups."""

    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._times = np.zeros((ordering.size, _DEPTH), np.int32)
        self._counts = np.zeros(ordering.size, np.intp)

    def commit(self, threads: np.ndarray) -> None:
        self._times[threads, self._counts[threads] % _DEPTH] = self._ordering.tick()
        self._counts[threads] += 1

    def completed(self, threads: np.ndarray, still_pending: int) -> np.ndarray:
        """For each thread, the time up to which its work is done when all but the latest groups are."""
        if still_pending >= _DEPTH:
            raise Fault("unsupported PTX", f"leaving {_DEPTH} or more groups pending is not modelled")
        return self._times[threads, (self._counts[threads] - 1 - still_pending) % _DEPTH]


class _Hold:
    """Registers that one `wgmma` owns, in the threads that have not yet waited for it."""

    def __init__(self, time: int, bits: int, accumulators: frozenset[Register], inputs: frozenset[Register]) -> None:
        self.time = time
        self.bits = bits
        self.accumulators = accumulators
        self.inputs = inputs
        self.copies: set[Register] = set()


class WgmmaQueue:
    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self.groups = Groups(ordering)
        self.fenced = 0  # the threads that have run `wgmma.fence`
        self.holds: list[_Hold] = []

    def issue(self, lanes: Lanes, accumulators: frozenset[Register], inputs: frozenset[Register]) -> None:
        if unfenced := lanes.bits & ~self.fenced:
            raise Fault("missing wgmma.fence", "none precedes the first wgmma", first_thread(unfenced))
        self.holds.append(_Hold(self._ordering.tick(), lanes.bits, accumulators, inputs))

    def wait(self, lanes: Lanes, still_pending: int) -> None:
        ordering = self._ordering
        times = self.groups.completed(np.array(lanes.warps) * WARP, still_pending).tolist()
        for warp, threads, time in zip(lanes.warps, lanes.by_warp, times, strict=True):
            ordering.acquire(threads, ordering.knowing(ordering.first_warpgroup + warp // 4, time))
            others = ~span_bits(warp * WARP, WARP)
            for hold in self.holds:
                if hold.time <= time:
                    hold.bits &= others
        self.holds = [hold for hold in self.holds if hold.bits]

    def concerns(self, registers: frozenset[Register], lanes: Lanes) -> bool:
        return any(
            hold.bits & lanes.bits
            and not (
                hold.accumulators.isdisjoint(registers)
                and hold.inputs.isdisjoint(registers)
                and hold.copies.isdisjoint(registers)
            )
            for hold in self.holds
        )

    def check(self, instruction: "Instruction", lanes: Lanes) -> None:
        """Faults if the instruction touches a held register.

        The compiler copies accumulators between virtual registers, which ptxas then unites, so a copy is no
        access: it is held like its original.
        """
        for hold in self.holds:
            if not hold.bits & lanes.bits:
                continue
            read = [each for each in instruction.reads if each in hold.accumulators or each in hold.copies]
            if instruction.is_copy and read:
                hold.copies.update(instruction.writes)
                continue
            hold.copies.difference_update(instruction.writes)
            written = [each for each in instruction.writes if each in hold.accumulators or each in hold.inputs]
            if read or written:
                action = f"{read[0].name} is read" if read else f"{written[0].name} is written"
                detail = f"{action} before the wgmma.wait_group for the wgmma that uses it"
                raise Fault("wgmma register in flight", detail, first_thread(hold.bits & lanes.bits))
