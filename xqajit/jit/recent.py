"""A cache of bounded size. A server's calls never stop changing, so whatever is kept for them must also be dropped."""

from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


@dataclass(slots=True)
class _Kept(Generic[Value]):
    value: Value
    reused: bool = False  # since the cache last looked for an entry to drop


class Recent(Generic[Key, Value]):
    """A bounded cache with clock eviction: a hit only sets a flag, where moving an entry would hash its long key again.

    Threads need no lock.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._by_key: dict[Key, _Kept[Value]] = {}
        self._oldest_first: deque[tuple[Key, _Kept[Value]]] = deque()

    def __iter__(self) -> Iterator[Key]:
        return iter(list(self._by_key))

    def get(self, key: Key) -> Value | None:
        kept = self._by_key.get(key)
        if kept is None:
            return None
        kept.reused = True
        return kept.value

    def add(self, key: Key, value: Value) -> Value:
        while len(self._oldest_first) >= self._capacity:
            old_key, old = self._oldest_first.popleft()
            if old.reused:
                old.reused = False
                self._oldest_first.append((old_key, old))
            else:
                self._by_key.pop(old_key, None)
        self._by_key[key] = kept = _Kept(value)
        self._oldest_first.append((key, kept))
        return value
