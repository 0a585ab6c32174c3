"""Global memory, which is the host's own: only the launch's buffers are ever touched."""

import ctypes
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from xqajit.memory import Buffer

from ..clocks import Ordering
from ..faults import Fault
from ..profile import Traffic, distinct_per_warp
from .access import WEAK, Access, check_alignment, check_collisions, gather, scatter
from .footprint import Footprint
from .shadow import Shadow

_PAGE_SHIFT = 8
_PAGE = 1 << _PAGE_SHIFT


class _Region:
    """Buffers whose address ranges overlap."""

    def __init__(self, footprints: list[Footprint]) -> None:
        self.footprints = footprints
        self.writable = [each for each in footprints if each.buffer.writable]
        self.initialized = [each for each in footprints if each.buffer.initialized]
        self.start, self.end = footprints[0].start, max(each.end for each in footprints)
        # Rounded out, so that aligned accesses of any width are whole rows. The margins are never touched.
        self.base = self.start // 16 * 16
        size = -(-(self.end - self.base) // 16) * 16
        self.bytes = np.frombuffer(_bytes_at(self.base, size), np.uint8)


def _bytes_at(address: int, size: int) -> memoryview:
    # ctypes keeps an array type for each length for good, so one huge type is sliced.
    return memoryview((ctypes.c_char * (1 << 46)).from_address(address)).cast("B")[:size]


class _PageTable(dict[int, int]):
    """Gives each touched page the next place in the shadow, which so stays as small as what a launch touches."""

    def __missing__(self, page: int) -> int:
        place = self[page] = (len(self) + 1) * _PAGE
        return place


class GlobalMemory:
    def __init__(self, buffers: Sequence[Buffer], ordering: Ordering, traffic: Traffic | None) -> None:
        groups: list[list[Footprint]] = []
        for footprint in sorted((Footprint(each) for each in buffers if all(each.shape)), key=lambda each: each.start):
            if groups and footprint.start < max(each.end for each in groups[-1]):
                groups[-1].append(footprint)
            else:
                groups.append([footprint])
        self._regions = [_Region(group) for group in groups]
        self._starts = [region.start for region in self._regions]
        self._traffic = traffic
        self._pages = _PageTable()
        self._shadow = Shadow("global", 64 * _PAGE, ordering)

    def load(self, addresses: np.ndarray, width: int, threads: np.ndarray, access: Access = WEAK) -> np.ndarray:
        data = self.load_uncounted(addresses, width, threads, access)
        if self._traffic:
            self._traffic.bytes_read += width * distinct_per_warp(addresses, threads)
        return data

    def load_uncounted(
        self, addresses: np.ndarray, width: int, threads: np.ndarray, access: Access = WEAK
    ) -> np.ndarray:
        check_alignment("global", addresses, width, threads)
        region, low, high = self._locate(addresses, width, threads)
        if high > region.end and (inside := addresses < region.end).sum() < len(addresses):
            data = np.empty((len(addresses), width), np.uint8)
            for part in (inside, ~inside):
                data[part] = self.load_uncounted(addresses[part], width, threads[part], access)
            return data
        if (outside := _uncovered(region.footprints, addresses, width, low, high)) is not False:
            raise self._out_of_bounds(addresses, width, threads, int(np.argmax(outside)))
        fresh: np.ndarray | bool = False
        if len(region.initialized) < len(region.footprints):
            fresh = _uncovered(region.initialized, addresses, width, low, high)
        if region.writable or fresh is not False:
            self._shadow.read(self._shadow_addresses(addresses), width, threads, access, fresh)
        return gather(region.bytes, addresses - region.base, width)

    def store(self, addresses: np.ndarray, data: np.ndarray, threads: np.ndarray, access: Access = WEAK) -> None:
        width = data.shape[1]
        check_alignment("global", addresses, width, threads)
        region, low, high = self._locate(addresses, width, threads)
        if high > region.end and (inside := addresses < region.end).sum() < len(addresses):
            for part in (inside, ~inside):
                self.store(addresses[part], data[part], threads[part], access)
            return
        if (outside := _uncovered(region.writable, addresses, width, low, high)) is not False:
            at = int(np.argmax(outside))
            for footprint in region.footprints:
                if footprint.covers(addresses, width)[at]:
                    raise Fault("read-only memory", f"a store to {footprint.buffer.name}", threads[at])
            raise self._out_of_bounds(addresses, width, threads, at)
        collided = self._shadow.write(self._shadow_addresses(addresses), width, threads, access, threads)
        scatter(region.bytes, addresses - region.base, data)
        if collided:
            check_collisions("global", region.bytes, addresses - region.base, data, threads)
        if self._traffic:
            self._traffic.bytes_written += width * distinct_per_warp(addresses, threads)

    def _locate(self, addresses: np.ndarray, width: int, threads: np.ndarray) -> tuple[_Region, int, int]:
        """Returns the region of the lowest address, and the range that the accesses span."""
        lowest = int(addresses.argmin())
        low = int(addresses[lowest])
        place = bisect_right(self._starts, low) - 1
        if place < 0 or low >= self._regions[place].end:
            raise self._out_of_bounds(addresses, width, threads, lowest)
        return self._regions[place], low, int(addresses[addresses.argmax()]) + width

    def _shadow_addresses(self, addresses: np.ndarray) -> np.ndarray:
        places = np.fromiter(
            map(self._pages.__getitem__, (addresses >> _PAGE_SHIFT).tolist()), np.int64, len(addresses)
        )
        needed = (len(self._pages) + 1) * _PAGE
        if needed > self._shadow.size:
            self._shadow.grow(3 * needed)
        return places + (addresses & _PAGE - 1)

    def _out_of_bounds(self, addresses: np.ndarray, width: int, threads: np.ndarray, at: int) -> Fault:
        address = int(addresses[at])
        detail = f"{width} bytes at global address {address:#x}"
        footprints = [footprint for region in self._regions for footprint in region.footprints]
        if abs(address) < 1 << 20:
            detail += ", near null"
        elif footprints:
            near = min(footprints, key=lambda each: max(each.start - address, address + 1 - each.end))
            detail += (
                f", offset {address - near.start} of {near.buffer.name}, which spans {near.end - near.start} bytes"
            )
            if near.start <= address <= near.end - width:
                detail += " with gaps"
        return Fault("out of bounds", detail, threads[at])


def _uncovered(
    footprints: list[Footprint], addresses: np.ndarray, width: int, low: int, high: int
) -> np.ndarray | bool:
    """Flags the accesses that lie in none of the footprints, or returns False if there are none such."""
    for footprint in footprints:
        if footprint.is_solid(low, high):
            return False
    outside: np.ndarray | bool = True
    for footprint in footprints:
        outside = outside & ~footprint.covers(addresses, width)
        if not np.count_nonzero(outside):
            return False
    return outside
