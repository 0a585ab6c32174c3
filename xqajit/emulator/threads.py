"""Where each thread of the running block is, and whether it can go on."""

from .faults import Fault
from .flow import Order
from .lanes import first_thread

_LOOPS_PER_TURN = 256  # a loop that changes nothing for this long lets other threads run
_IDLE_TURNS = 200
_MAX_LOOPS = 1_000_000


class Threads:
    """Each collection maps a statement to the set of threads that will run it next."""

    def __init__(self, everyone: int, order: Order) -> None:
        self.live = everyone
        self.ready = {0: everyone}
        self.gathering: dict[int, int] = {}  # waiting for the rest of their warp or warpgroup
        self._polling: dict[object, list[tuple[int, int]]] = {}
        self._ranks, self._turns = order
        self._loops = self._idle_loops = self._idle_turns = 0

    def next(self) -> tuple[int, int]:
        pc = min(self.ready, key=self._turns.__getitem__)
        return pc, self.ready.pop(pc)

    def resume(self, pc: int, bits: int) -> None:
        if bits:
            self.ready[pc] = self.ready.get(pc, 0) | bits

    def jump(self, pc: int, target: int, bits: int) -> None:
        if self._ranks[target] <= self._ranks[pc]:
            self._loops += 1
            self._idle_loops += 1
            if self._loops > _MAX_LOOPS:
                raise Fault("endless loop", f"the block has looped {_MAX_LOOPS} times")
            if self._idle_loops >= _LOOPS_PER_TURN:
                self._idle_loops = 0
                self.sleep(target, bits, None)
                return
        self.resume(target, bits)

    def exit(self, bits: int) -> None:
        self.live &= ~bits
        self.note_progress()
        while self.gathering:
            self.resume(*self.gathering.popitem())

    def note_progress(self) -> None:
        """Something happened that a polling thread may be waiting for."""
        self._idle_loops = self._idle_turns = 0

    def sleep(self, pc: int, bits: int, event: object) -> None:
        """Sets threads aside until `wake(event)`, or until no other can run."""
        self._polling.setdefault(event, []).append((pc, bits))

    def wake(self, event: object) -> None:
        for pc, bits in self._polling.pop(event, ()):
            self.resume(pc, bits)

    def wake_all(self) -> bool:
        """Gives the polling threads another turn. Returns whether there are any."""
        self._idle_turns += 1
        for event in list(self._polling):
            if self._idle_turns > _IDLE_TURNS:
                pc, bits = self._polling[event][0]
                if event is None:
                    raise Fault("deadlock", "an endless loop, in which nothing changes", first_thread(bits), pc)
                raise Fault("deadlock", f"the wait for {event} never ends", first_thread(bits), pc - 1)
            self.wake(event)
        return bool(self.ready)
