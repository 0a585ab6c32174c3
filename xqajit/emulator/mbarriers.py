"""The mbarrier objects in a block's shared memory."""

from typing import TYPE_CHECKING

import numpy as np

from .clocks import Clock
from .faults import Fault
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
        self._gathered = self.released = machine.ordering.blank  # by the current phase, and by the completed ones

    def __str__(self) -> str:
        return (
            f"the mbarrier at shared offset {self.address - SHARED_START} (phase {self.phase}, "
            f"{self._pending} arrivals and {self._pending_bytes} bytes pending)"
        )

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
            self.phase += 1
            self._pending = self._count
            self.released = self._gathered
            self._machine.threads.wake(self)

    def room(self) -> int:
        """The arrivals that the current phase still takes."""
        return self._pending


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
