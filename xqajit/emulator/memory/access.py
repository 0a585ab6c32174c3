"""What all state spaces have in common."""

from typing import NamedTuple, Protocol

import numpy as np

from ..faults import Fault


class Access(NamedTuple):
    """The memory-model qualifiers of a load, a store or an atomic."""

    scope: int | None = None  # None for a weak access
    acquires: bool = False
    releases: bool = False
    atomic: bool = False
    observes: bool = True
    volatile: bool = False
    non_coherent: bool = False


WEAK = Access()


class Space(Protocol):
    def load(self, addresses: np.ndarray, width: int, threads: np.ndarray, access: Access) -> np.ndarray: ...

    def store(self, addresses: np.ndarray, data: np.ndarray, threads: np.ndarray, access: Access) -> None: ...


def check_alignment(space: str, addresses: np.ndarray, width: int, threads: np.ndarray) -> None:
    if width > 1 and np.count_nonzero(addresses & width - 1):
        at = np.flatnonzero(addresses & width - 1)[0]
        raise Fault("misaligned access", f"{space} address {addresses[at]:#x} is no multiple of {width}", threads[at])


def check_range(space: str, addresses: np.ndarray, width: int, threads: np.ndarray, start: int, end: int) -> None:
    check_alignment(space, addresses, width, threads)
    if addresses[addresses.argmin()] < start or addresses[addresses.argmax()] > end - width:
        at = np.flatnonzero((addresses < start) | (addresses > end - width))[0]
        detail = f"{width} bytes at offset {addresses[at] - start} of {end - start} bytes of {space} memory"
        raise Fault("out of bounds", detail, threads[at])


def gather(memory: np.ndarray, offsets: np.ndarray, width: int) -> np.ndarray:
    """Returns the `width` elements at each offset, which is a multiple of `width`."""
    return memory.reshape(-1, width).take(offsets >> width.bit_length() - 1, axis=0)


def scatter(memory: np.ndarray, offsets: np.ndarray, data: np.ndarray) -> None:
    width = data.shape[1]
    row = f"V{width}"
    memory.view(row)[offsets >> width.bit_length() - 1] = data.view(row)[:, 0]


def check_collisions(
    space: str, memory: np.ndarray, offsets: np.ndarray, data: np.ndarray, threads: np.ndarray
) -> None:
    """Checks an instruction that stored to one address twice, which is harmless only if the values agree."""
    lost = (gather(memory, offsets, data.shape[1]) != data).any(axis=1)
    if lost.any():
        at = lost.argmax()
        other = threads[offsets == offsets[at]][-1]
        raise Fault(f"{space} memory race", f"thread {other} stores another value to the same address", threads[at])
