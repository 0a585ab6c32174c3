"""The mbarrier objects in a block's shared memory."""

from typing import TYPE_CHECKING

import numpy as np

from .clocks import Clock
from .faults import Fault
from .lanes import WARP
from .memory.shared import SHARED_START

if TYPE_CHECKING:
    from .machine import Machine

_MAX_COUNT = (1 << 20) - 1


class MBarrier:
    def __init__(self, machine: "Machine", address: int, agent: int, count: int, thread: int) -> None:
        self._machine = machine
        self.address = address
        self.agent = agent  # stands for the bulk copies that complete here
        self.creator, self.created_at = thread, machine.ordering.now
        self.phase = 0
        self._count = self._pending = count
        self._pending_bytes = 0
        # What is released up to the current phase, up to the one before it, and up to the one before that.
        self._gathered = self._released = self._released_earlier = machine.ordering.blank
        self._waited_at = np.zeros(machine.size // WARP, np.int32)  # by warp, the latest wait that ended

    def __str__(self) -> str:
        return (
            f"the mbarrier at shared offset {self.address - SHARED_START} (phase {self.phase}, "
            f"{self._pending} arrivals and {self._pending_bytes} bytes pending)"
        )

    def arrive(self, threads: np.ndarray, arrivals: int, expected_bytes: int = 0, clock: Clock | None = None) -> None:
        if arrivals:
            self._check_after(threads, self._released, "this arrival could count in the phase before")
        self.update(arrivals, expected_bytes, clock)

    def end_wait(self, threads: np.ndarray, acquires: bool) -> None:
        """A wait knows only a phase's parity, so it must not come while the phase before that one may be running."""
        self._check_after(threads, self._released_earlier, "this wait could end two phases early")
        self._waited_at[threads // WARP] = self._machine.ordering.now
        if acquires:
            self._machine.ordering.acquire(threads, self._released)

    def update(self, arrivals: int = 0, expected_bytes: int = 0, clock: Clock | None = None) -> None:
        if arrivals > self._pending:
            raise Fault("bad mbarrier", f"{arrivals} arrivals at {self}")
        self._pending -= arrivals
        self._pending_bytes += expected_bytes
        if abs(self._pending_bytes) > _MAX_COUNT:
            raise Fault("bad mbarrier", f"the byte count of {self} overflows")
        if clock:
            self._gathered = self._gathered.merge(clock)
        self._machine.threads.note_progress()
        if not self._pending and not self._pending_bytes:
            self._check_waits_are_over()
            self.phase += 1
            self._pending = self._count
            self._released_earlier, self._released = self._released, self._gathered
            self._machine.threads.wake(self)

    def room(self) -> int:
        """The arrivals that the current phase still takes."""
        return self._pending

    def _check_after(self, threads: np.ndarray, released: Clock, danger: str) -> None:
        ordering = self._machine.ordering
        for group, clock in ordering.groups(threads):
            agents = np.flatnonzero(released.seen > clock.seen)
            late = ordering.unordered(group[:, None], agents, released.seen[agents], False) if len(agents) else None
            if late is not None:
                raise Fault("mbarrier race", f"{danger}, at {self}", group[late.any(axis=1).argmax()])

    def _check_waits_are_over(self) -> None:
        """Checks that every waiter has seen the last phase end.

        It goes by warp, since `elect` and the MMAs hold lanes together without ordering their accesses.
        """
        late = self._gathered.seen[: self._machine.size].reshape(-1, WARP).max(axis=1) < self._waited_at
        if late.any():
            raise Fault("mbarrier race", f"warp {late.argmax()} could miss its phase and wait for ever, at {self}")


class MBarriers:
    def __init__(self, machine: "Machine") -> None:
        self._machine = machine
        self._valid: dict[int, MBarrier] = {}
        self._agents: dict[int, int] = {}

    def create(self, address: int, count: int, threads: np.ndarray) -> None:
        if not 1 <= count <= _MAX_COUNT:
            raise Fault("bad mbarrier", f"the count is {count}, and must be 1 to {_MAX_COUNT}", threads[0])
        machine = self._machine
        machine.shared.store(np.array([address]), np.zeros((1, 8), np.uint8), threads[:1])
        if address not in self._agents:
            self._agents[address] = machine.ordering.mbarrier_agent(len(self._agents))
        self._valid[address] = MBarrier(machine, address, self._agents[address], count, int(threads[0]))
        machine.ordering.tick()  # so that a later store over the object has another time

    def invalidate(self, address: int, threads: np.ndarray) -> None:
        del self._valid[self.find(address, threads).address]

    def find(self, address: int, threads: np.ndarray) -> MBarrier:
        machine, barrier = self._machine, self._valid.get(address)
        if barrier is None:
            raise Fault("bad mbarrier", f"none is initialized at shared offset {address - SHARED_START}", threads[0])
        if machine.shared.shadow.written_at(address) != barrier.created_at:
            raise Fault("bad mbarrier", f"{barrier} was overwritten", threads[0])
        late = machine.ordering.unordered(threads, np.array([barrier.creator]), np.array([barrier.created_at]), False)
        if late is not None:
            detail = f"this use is not ordered after the mbarrier.init by thread {barrier.creator}"
            raise Fault("shared memory race", detail, threads[late.argmax()])
        return barrier
