"""Generic addresses: host addresses are global, and each other space has a window far above them."""

from collections.abc import Iterator, Mapping

import numpy as np

from .access import Access, Space

_WINDOW_SHIFT = 56
WINDOWS = {
    "global": 0,
    "const": 0,
    "shared": 1 << _WINDOW_SHIFT,
    "local": 2 << _WINDOW_SHIFT,
    "param": 3 << _WINDOW_SHIFT,
}
_SPACE_OF_WINDOW = {1: "shared", 2: "local", 3: "param"}


def in_window(addresses: np.ndarray, space: str) -> np.ndarray:
    return addresses >> _WINDOW_SHIFT == WINDOWS[space] >> _WINDOW_SHIFT


class GenericMemory:
    def __init__(self, spaces: Mapping[str, Space]) -> None:
        self._spaces = spaces

    def load(self, addresses: np.ndarray, width: int, threads: np.ndarray, access: Access) -> np.ndarray:
        data = np.empty((len(addresses), width), np.uint8)
        for name, chosen in self._split(addresses):
            data[chosen] = self._spaces[name].load(addresses[chosen] - WINDOWS[name], width, threads[chosen], access)
        return data

    def store(self, addresses: np.ndarray, data: np.ndarray, threads: np.ndarray, access: Access) -> None:
        for name, chosen in self._split(addresses):
            self._spaces[name].store(addresses[chosen] - WINDOWS[name], data[chosen], threads[chosen], access)

    def _split(self, addresses: np.ndarray) -> Iterator[tuple[str, np.ndarray | slice]]:
        windows = addresses >> _WINDOW_SHIFT
        present = set(windows.tolist())
        for window in present:
            yield _SPACE_OF_WINDOW.get(window, "global"), windows == window if len(present) > 1 else slice(None)
