"""The reads that a later write could race with.

Any number of agents may read a byte, so reads are logged, at almost no cost, and searched only by a write to a
16-byte chunk that has some.
"""

import numpy as np

CHUNK = 16
_CHUNK, _BYTES, _AGENT, _TIME = range(4)
_RETIRED = 0  # no space has a chunk 0


class ReadLog:
    def __init__(self, size: int, single_block: bool) -> None:
        self._single_block = single_block
        self._was_read = np.zeros(size // CHUNK, bool)
        self._writer = np.zeros(size // CHUNK, np.int32)  # scratch: 1 + a write's place in its instruction
        self._entries = np.empty((4, 1024), np.intp)
        self._recent: list[tuple[np.ndarray, int, np.ndarray | int, int]] = []
        self._count = self._retired = 0

    def grow(self, size: int) -> None:
        self._was_read = np.concatenate([self._was_read, np.zeros(size // CHUNK - len(self._was_read), bool)])
        self._writer = np.zeros(size // CHUNK, np.int32)

    def clear(self) -> None:
        if self._count or self._recent:
            self._was_read.fill(False)
            self._recent.clear()
            self._count = self._retired = 0

    def add(self, addresses: np.ndarray, width: int, agents: np.ndarray | int, time: int) -> None:
        self._was_read[addresses >> 4] = True
        self._recent.append((addresses, width, agents, time))
        if self._single_block and len(self._recent) > 1024:
            self._file_recent()

    def overwrite(self, addresses: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Removes the reads of these bytes. Returns, for each, the index of the write, the reader and the time."""
        if not self._count and not self._recent:
            return None
        chunks = addresses >> 4
        if not np.count_nonzero(self._was_read.take(chunks)):
            return None
        self._file_recent()
        entries = self._entries[:, : self._count]
        places = np.arange(1, len(chunks) + 1)
        self._writer[chunks] = places
        writer_of_read = self._writer.take(entries[_CHUNK])
        hits = (writer_of_read != 0).nonzero()[0]
        self._was_read[chunks] = False
        if width == CHUNK:
            writes, reads, finished = writer_of_read[hits] - 1, hits, hits
        else:
            writers = np.zeros((len(chunks) + 1, CHUNK // width), np.intp)
            writers[self._writer[chunks], (addresses & CHUNK - 1) // width] = places
            writers = writers[writer_of_read[hits]]
            parts = (1 << width) - 1 << np.arange(0, CHUNK, width)
            overlaps = entries[_BYTES, hits, None] & parts * (writers != 0)
            rows, columns = overlaps.nonzero()
            writes, reads = writers[rows, columns] - 1, hits[rows]
            entries[_BYTES, hits] -= overlaps.sum(axis=1)
            remains = entries[_BYTES, hits] != 0
            self._was_read[entries[_CHUNK, hits[remains]]] = True
            finished = hits[~remains]
        self._writer[chunks] = 0
        entries[_CHUNK][finished] = _RETIRED
        self._retired += len(finished)
        return writes, entries[_AGENT][reads], entries[_TIME][reads]

    def _file_recent(self) -> None:
        if not self._recent:
            return
        added = sum(len(addresses) for addresses, *_ in self._recent)
        if 2 * self._retired > self._count or self._count + added > self._entries.shape[1]:
            self._compact(added)
        for addresses, width, agents, time in self._recent:
            entries = self._entries[:, self._count : self._count + len(addresses)]
            entries[_CHUNK] = addresses >> 4
            entries[_BYTES] = 0xFFFF if width == CHUNK else (1 << width) - 1 << (addresses & CHUNK - 1)
            entries[_AGENT] = agents
            entries[_TIME] = time
            self._count += len(addresses)
        self._recent.clear()

    def _compact(self, room: int) -> None:
        entries = self._entries[:, : self._count]
        entries = entries.compress(entries[_CHUNK] != _RETIRED, axis=1)
        if self._single_block and 2 * entries.shape[1] > self._entries.shape[1]:
            # Of an agent's repeated reads, only the latest matters.
            keys = (entries[_CHUNK] << 32) + (entries[_AGENT] << 16) + entries[_BYTES]
            entries = entries[:, np.sort(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1])]
        self._count, self._retired = entries.shape[1], 0
        if 2 * (self._count + room) > self._entries.shape[1]:
            self._entries = np.empty((4, 3 * (self._count + room)), np.intp)
        self._entries[:, : self._count] = entries
