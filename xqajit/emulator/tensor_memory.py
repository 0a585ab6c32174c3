"""Blackwell's tensor memory: its allocation, its words, and the order of the `tcgen05` accesses to them.

An access takes effect at once, and is checked against the earlier ones. Its actor is a warp, for `tcgen05.ld` and
`tcgen05.st`, or the queue of a thread that issues products. Every access covers whole bands of 16 lanes.
"""

from typing import NamedTuple

import numpy as np

from .clocks import MAX_ISSUERS, TENSOR, Clock, Ordering
from .faults import Fault, Unsupported
from .lanes import WARP

LANES, COLUMNS, BAND = 128, 512, 16
_IN_FLIGHT = np.iinfo(np.int32).max  # the time of a load or a store until its wait
_SIZES = (32, 64, 128, 256, 512)


class Region(NamedTuple):
    bands: slice
    columns: slice


class _Actor(NamedTuple):
    number: int  # warps come first, and then the queues
    thread: int
    pipeline: int = 0  # products of one accumulator and shape run in their order


class TensorMemory:
    def __init__(self, ordering: Ordering, needs_fences: bool) -> None:
        self._ordering = ordering
        self._needs_fences = needs_fences
        self._warps = ordering.size // WARP
        self._allocations: dict[int, tuple[int, int]] = {}  # by first column: the count, and the thread that asked
        self._most_columns = COLUMNS  # that the next allocation may take
        self._issuers: dict[int, int] = {}
        self._pipelines: dict[tuple[int, ...], int] = {}
        self._in_flight: dict[tuple[int, str], list[np.ndarray]] = {}
        self._after_fence: dict[int, np.ndarray] = {}  # what each thread's latest fence ordered before it
        self._words = np.zeros((LANES // BAND, BAND, COLUMNS), np.uint32)
        self._written_at, self._writers, self._written_in = np.zeros((3, LANES // BAND, COLUMNS), np.int32)
        self._read_at: dict[int, np.ndarray] = {}  # by actor

    def allocate(self, count: int, thread: int) -> int:
        if count not in _SIZES:
            raise Fault("bad allocation", f"{count} columns are not a power of two from 32 to 512")
        if count > self._most_columns:
            reason = "exceed an earlier allocation" if self._most_columns else "follow relinquish_alloc_permit"
            raise Fault("bad allocation", f"these {count} columns {reason}")
        # From the top, so that a kernel which counts on address 0 fails.
        for start in range(COLUMNS - count, -1, -count):
            if not any(first <= start < first + size for first, (size, _) in self._allocations.items()):
                self._allocations[start], self._most_columns = (count, thread), count
                return start
        raise Fault("deadlock", f"tensor memory has no {count} free columns")

    def relinquish(self) -> None:
        self._most_columns = 0

    def free(self, address: int, count: int, thread: int) -> None:
        if self._allocations.get(address, (None,))[0] != count:
            raise Fault("bad allocation", f"no allocation has {count} columns at {address:#x}")
        region = Region(slice(None), slice(address, address + count))
        self._check_overwrite("tcgen05.dealloc", region, _Actor(thread // WARP, thread))
        self._written_at[region] = 0
        del self._allocations[address]

    def check_all_freed(self) -> None:
        for count, thread in self._allocations.values():
            raise Fault("tensor memory leak", f"the block ends without freeing {count} columns", thread)

    def region(self, address: int, bands: int, step: int, columns: int) -> Region:
        """`bands` bands, `step` apart, from an address whose high half is the lane and whose low half is the column."""
        lane, column = divmod(address, 1 << 16)
        end = lane // BAND + (bands - 1) * step + 1
        if lane % BAND:
            raise Fault("misaligned access", f"lane {lane} of tensor memory is no multiple of {BAND}")
        if end * BAND > LANES or not any(
            first <= column and column + columns <= first + count for first, (count, _) in self._allocations.items()
        ):
            detail = f"{columns} columns at lane {lane} and column {column} are not allocated tensor memory"
            raise Fault("out of bounds", detail)
        return Region(slice(lane // BAND, end, step), slice(column, column + columns))

    def load(self, region: Region, warp: int) -> np.ndarray:
        return self._read("tcgen05.ld", region, _Actor(warp, warp * WARP))

    def store(self, region: Region, words: np.ndarray, warp: int) -> None:
        self._write("tcgen05.st", region, words, _Actor(warp, warp * WARP))

    def wait(self, warp: int, kind: str) -> None:
        """Waits for a warp's `tcgen05.ld` or `tcgen05.st`."""
        for times in self._in_flight.pop((warp, kind), ()):
            times[...] = self._ordering.now

    def queue_of(self, thread: int) -> int:
        """Returns the agent of a thread's products."""
        number = self._issuers.setdefault(thread, len(self._issuers))
        if number >= MAX_ISSUERS:
            raise Unsupported(f"a block in which more than {MAX_ISSUERS} threads issue tcgen05.mma")
        return self._ordering.first_issuer + number

    def read_operand(self, region: Region, thread: int) -> np.ndarray:
        return self._read("tcgen05.mma", region, self._issuer(thread))

    def accumulate(self, region: Region, sums: np.ndarray, keeps: bool, thread: int) -> None:
        shape = (region.bands.start, region.columns.start, *sums.shape)
        actor = self._issuer(thread)._replace(pipeline=self._pipelines.setdefault(shape, len(self._pipelines) + 1))
        if keeps:
            self._check_written(region, thread)
            sums = sums + self._words_in(region).view(np.float32).reshape(sums.shape)
        self._write("tcgen05.mma", region, sums.astype(np.float32).view(np.uint32), actor)

    def fence_after_sync(self, threads: np.ndarray) -> None:
        for group, clock in self._ordering.groups(threads):
            self._after_fence.update(dict.fromkeys(group.tolist(), self._fenced(clock)))

    def _issuer(self, thread: int) -> _Actor:
        return _Actor(self._warps + self.queue_of(thread) - self._ordering.first_issuer, thread)

    def _words_in(self, region: Region) -> np.ndarray:
        return self._words[region.bands, :, region.columns]

    def _read(self, opcode: str, region: Region, actor: _Actor) -> np.ndarray:
        self._check_written(region, actor.thread)
        self._check_order(opcode, "write", self._writers[region], self._written_at[region], actor)
        if actor.number not in self._read_at:
            self._read_at[actor.number] = np.zeros_like(self._written_at)
        self._stamp(opcode, self._read_at[actor.number][region], actor)
        return self._words_in(region).reshape(-1, region.columns.stop - region.columns.start)

    def _write(self, opcode: str, region: Region, words: np.ndarray, actor: _Actor) -> None:
        self._check_overwrite(opcode, region, actor)
        self._words_in(region)[...] = words.reshape(-1, BAND, words.shape[1])
        self._writers[region], self._written_in[region] = actor.number, actor.pipeline
        self._stamp(opcode, self._written_at[region], actor)

    def _stamp(self, opcode: str, times: np.ndarray, actor: _Actor) -> None:
        if actor.number < self._warps:
            times[...] = _IN_FLIGHT
            self._in_flight.setdefault((actor.number, opcode), []).append(times)
        else:
            times[...] = self._ordering.now

    def _check_written(self, region: Region, thread: int) -> None:
        if not self._written_at[region].all():
            raise Fault("uninitialized read", "nothing wrote this tensor memory", thread)

    def _check_overwrite(self, opcode: str, region: Region, actor: _Actor) -> None:
        writers, times = self._writers[region], self._written_at[region]
        if actor.pipeline:
            times = times * ((writers != actor.number) | (self._written_in[region] != actor.pipeline))
        self._check_order(opcode, "write", writers, times, actor)
        for reader, read_at in self._read_at.items():
            if latest := read_at[region].max():
                self._check_order(opcode, "read", np.array([reader]), np.array([latest]), actor)
                read_at[region] = 0

    def _check_order(self, opcode: str, earlier: str, actors: np.ndarray, times: np.ndarray, actor: _Actor) -> None:
        thread = actor.thread
        clock = self._ordering.clock_of(thread)
        ordered = self._after_fence.get(thread) if self._needs_fences else self._by_actor(clock.seen, clock.seen)
        late = times > (0 if ordered is None else ordered[actors])
        late &= (actors != thread // WARP) | (times == _IN_FLIGHT)
        if not late.any():
            return
        other, time = int(actors[late][0]), int(times[late][0])
        if other < self._warps:
            kind = "ld" if earlier == "read" else "st"
            what = f"a tcgen05.{kind} of warp {other}"
            if time == _IN_FLIGHT:
                raise Fault("tensor memory race", f"this {opcode} meets {what} before its tcgen05.wait::{kind}", thread)
        else:
            what = f"a {earlier} by a tcgen05.mma of thread {list(self._issuers)[other - self._warps]}"
        if self._by_actor(clock.seen, clock.seen)[other] < time:
            raise Fault("tensor memory race", f"this {opcode} is not ordered after {what}", thread)
        side = "before" if self._fenced(clock)[other] < time else "after"
        detail = f"no tcgen05.fence::{side}_thread_sync stands between {what} and this {opcode}"
        raise Fault("missing tcgen05.fence", detail, thread)

    def _fenced(self, clock: Clock) -> np.ndarray:
        """Products need no fence before a synchronisation, as their commit is one."""
        return self._by_actor(clock.fenced[TENSOR].get(self._ordering.block, self._ordering.blank.seen), clock.seen)

    def _by_actor(self, of_threads: np.ndarray, of_queues: np.ndarray) -> np.ndarray:
        """A wait is the whole warp's, so any of its threads may pass the news on."""
        ordering = self._ordering
        warps = of_threads[: ordering.size].reshape(-1, WARP).max(axis=1)
        return np.concatenate([warps, of_queues[ordering.first_issuer : ordering.first_mbarrier]])
