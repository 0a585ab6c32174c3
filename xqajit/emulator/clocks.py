"""Vector clocks: which accesses are ordered before what each thread does next.

An access is stamped with its agent and the time. Agents are the threads, each thread's `cp.async` queue, each
warpgroup's `wgmma` queue, the `tcgen05.mma` queue of each thread that has one, and each mbarrier's bulk copies. Time is
one counter for the launch, which advances at every synchronisation. Threads that have just synchronised know the same,
so they share one immutable `Clock`; what a thread knows of its own accesses is kept apart.
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from .faults import Fault

History = Mapping[int, np.ndarray]  # block -> the latest time of each of its agents
BLOCK, DEVICE, PROXY, TENSOR = _FENCE_KINDS = range(4)  # what a fence makes accesses visible to
MAX_WARPGROUPS = 8
MAX_ISSUERS = 16
MAX_MBARRIERS = 128


class Clock(NamedTuple):
    seen: np.ndarray  # accesses of this block that are ordered before now
    remote: History  # the same for earlier blocks
    fenced: tuple[History, ...]  # accesses that a fence of each kind has covered
    observed: History  # releases that a relaxed read has met, which the next fence acquires

    def merge(self, other: "Clock") -> "Clock":
        if other is self:
            return self
        return Clock(
            np.maximum(self.seen, other.seen),
            merge_histories(self.remote, other.remote),
            tuple(map(merge_histories, self.fenced, other.fenced)),
            merge_histories(self.observed, other.observed),
        )


def merge_histories(first: History, second: History) -> History:
    if first is second or not second:
        return first
    if not first:
        return second
    merged = dict(first)
    for block, times in second.items():
        known = merged.get(block)
        merged[block] = times if known is None or known is times else np.maximum(known, times)
    return merged


class Ordering:
    """The clocks of the running block's threads. Blocks are numbered in the order in which they run."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.first_warpgroup = 2 * size
        self.allocator = self.first_warpgroup + MAX_WARPGROUPS  # writes the result of `tcgen05.alloc`
        self.first_issuer = self.allocator + 1
        self.first_mbarrier = self.first_issuer + MAX_ISSUERS
        self.never = self.first_mbarrier + MAX_MBARRIERS  # an agent that nothing is ordered after
        self.always = self.never + 1  # and one that everything is
        self._agents = self.always + 1
        self._table = np.empty((size + 32, self._agents), np.int32)  # every `Clock.seen`, for gathering
        self._row_of = np.zeros(size, np.intp)
        self.copied = np.zeros(size, np.int32)  # how far each thread has waited for its own copies
        # By kind: how far a thread fenced itself and its copies.
        self._own_fences = np.zeros((len(_FENCE_KINDS), 2, size), np.int32)
        self.start_launch()

    def start_launch(self) -> None:
        self.now = 1
        self._block_starts: list[int] = []

    def start_block(self) -> None:
        self.now += 1
        self.block = len(self._block_starts)
        self.block_start = self.now
        self._block_starts.append(self.now)
        seen = np.zeros(self._agents, np.int32)
        seen[self.always] = np.iinfo(np.int32).max
        self.blank = Clock(seen, {}, ({},) * len(_FENCE_KINDS), {})
        self._clocks: list[Clock] = []
        self._assign(np.arange(self.size), self.blank)
        self.copied.fill(0)
        self._own_fences.fill(0)
        self._fence_kinds: set[int] = set()

    def tick(self) -> int:
        """Returns the time of everything so far, and makes what follows later."""
        self.now += 1
        return self.now - 1

    def knowing(self, agents: int | np.ndarray, time: int) -> Clock:
        """Returns a clock that knows nothing but these agents' accesses up to `time`."""
        seen = self.blank.seen.copy()
        seen[agents] = time
        return self.blank._replace(seen=seen)

    def release(self, threads: np.ndarray) -> Clock:
        """Returns a clock of all that these threads have done or know of."""
        clock = reduce(Clock.merge, [self._clocks[row] for row in set(self._row_of[threads].tolist())])
        seen, copies = clock.seen.copy(), threads + self.size
        seen[threads] = self.tick()
        seen[copies] = np.maximum(seen[copies], self.copied[threads])
        fenced = list(clock.fenced)
        for kind in self._fence_kinds:
            own = self.blank.seen.copy()
            own[threads], own[copies] = self._own_fences[kind][:, threads]
            fenced[kind] = merge_histories(fenced[kind], {self.block: own})
        return Clock(seen, clock.remote, tuple(fenced), clock.observed)

    def acquire(self, threads: np.ndarray, clock: Clock) -> None:
        for group, current in self.groups(threads):
            self._assign(group, current.merge(clock))

    def synchronize(self, threads: np.ndarray) -> None:
        self._assign(threads, self.release(threads))

    def observe(self, threads: np.ndarray, history: History, acquire_scope: int | None) -> None:
        """A strong read met a release. Unless it acquires, that counts only after a fence."""
        for group, clock in self.groups(threads):
            if acquire_scope is not None:
                clock = self._absorb(clock, history, acquire_scope)
            self._assign(group, clock._replace(observed=merge_histories(clock.observed, history)))

    def fence(self, threads: np.ndarray, scope: int, acquires: bool = True, releases: bool = True) -> None:
        kinds = [] if not releases else [BLOCK, DEVICE] if scope == DEVICE else [scope]
        for group, clock in self.groups(threads):
            if acquires:
                clock = self._absorb(clock, clock.observed, scope)
            known = {**clock.remote, self.block: clock.seen}
            fenced = tuple(known if kind in kinds else old for kind, old in enumerate(clock.fenced))
            self._assign(group, clock._replace(fenced=fenced))
        time = self.tick()
        for kind in kinds:
            self._fence_kinds.add(kind)
            self._own_fences[kind, 0, threads] = time
            self._own_fences[kind, 1, threads] = self.copied[threads]

    def unordered(
        self, threads: np.ndarray, agents: np.ndarray, times: np.ndarray, any_block: bool
    ) -> np.ndarray | None:
        """Flags the stamps that are not ordered before their thread, or returns None if all are."""
        late = self._table.take(self._row_of[threads] * self._agents + agents) < times
        if np.count_nonzero(late):
            late &= agents != threads
            late &= (agents != threads + self.size) | (times > self.copied[threads])
        if any_block:
            earlier = (times < self.block_start) & (times > 0) & (agents != self.always)
            if np.count_nonzero(earlier):
                threads = np.broadcast_to(threads, times.shape)
                late[earlier] = self._unordered_remote(threads[earlier], agents[earlier], times[earlier])
        return late if np.count_nonzero(late) else None

    def distinct(self, threads: np.ndarray) -> list[int]:
        """Returns one of these threads for each clock that they have."""
        return list(dict(zip(self._row_of[threads].tolist(), threads.tolist(), strict=True)).values())

    def clock_of(self, thread: int) -> Clock:
        return self._clocks[self._row_of[thread]]

    def groups(self, threads: np.ndarray) -> Iterator[tuple[np.ndarray, Clock]]:
        """Groups these threads by the clock that they have."""
        rows = self._row_of[threads]
        # Made whole before the first is handed out, because assigning a clock may renumber the rows.
        return iter([(threads[rows == row], self._clocks[row]) for row in set(rows.tolist())])

    def mbarrier_agent(self, number: int) -> int:
        if number >= MAX_MBARRIERS:
            raise Fault("unsupported PTX", f"more than {MAX_MBARRIERS} mbarriers in a block are not modelled")
        return self.first_mbarrier + number

    def describe(self, agent: int, time: int) -> str:
        if agent < self.size:
            who = f"thread {agent}"
        elif agent < self.first_warpgroup:
            who = f"a cp.async of thread {agent - self.size}"
        elif agent < self.allocator:
            who = f"a wgmma of warpgroup {agent - self.first_warpgroup}"
        elif agent < self.first_mbarrier:
            who = "a tcgen05.alloc" if agent == self.allocator else "a tcgen05.mma"
        else:
            who = "ld.global.nc" if agent == self.never else "a bulk copy"
        return who if time >= self.block_start else f"{who} of another block"

    def _unordered_remote(self, threads: np.ndarray, agents: np.ndarray, times: np.ndarray) -> np.ndarray:
        blocks = np.searchsorted(self._block_starts, times, side="right") - 1
        pairs = blocks * len(self._table) + self._row_of[threads]
        late = np.ones(len(times), bool)
        for pair in np.flatnonzero(np.bincount(pairs - pairs.min())) + pairs.min():
            block, row = divmod(int(pair), len(self._table))
            if (known := self._clocks[row].remote.get(block)) is not None:
                chosen = pairs == pair
                late[chosen] = known[agents[chosen]] < times[chosen]
        return late

    def _absorb(self, clock: Clock, history: History, scope: int) -> Clock:
        if self.block in history:
            clock = clock._replace(seen=np.maximum(clock.seen, history[self.block]))
        if scope == DEVICE:
            others = {block: times for block, times in history.items() if block != self.block}
            clock = clock._replace(remote=merge_histories(clock.remote, others))
        return clock

    def _assign(self, threads: np.ndarray, clock: Clock) -> None:
        if len(self._clocks) == len(self._table):
            used, self._row_of = np.unique(self._row_of, return_inverse=True)
            self._clocks = [self._clocks[row] for row in used]
            self._table[: len(used)] = self._table[used]
        self._table[len(self._clocks)] = clock.seen
        self._row_of[threads] = len(self._clocks)
        self._clocks.append(clock)
