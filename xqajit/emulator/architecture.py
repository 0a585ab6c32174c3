"""What the emulator needs to know of a GPU architecture."""

import re
from typing import NamedTuple

from xqajit.errors import SpecError

_NAME = re.compile(r"sm_(\d+)([af]?)")
_SHARED_KIB = {80: 163, 87: 163, 90: 227, 100: 227, 101: 227, 103: 227, 110: 227}
_LEAST_SHARED_KIB = 99


class Architecture(NamedTuple):
    name: str
    number: int

    @classmethod
    def parse(cls, name: str) -> "Architecture":
        match = _NAME.fullmatch(name) if isinstance(name, str) else None
        if match is None or int(match[1]) < 80:
            raise SpecError(f"arch is {name!r}, and must be sm_80 or later, such as 'sm_86' or 'sm_90a'")
        return cls(name, int(match[1]))

    @property
    def shared_limit(self) -> int:
        """Returns the most shared memory that a block can opt in to."""
        return 1024 * _SHARED_KIB.get(self.number, _LEAST_SHARED_KIB)

    def runs(self, target: str) -> bool:
        """Tells whether PTX for this target runs here.

        Plain PTX runs on later chips too, `f` PTX on later ones of its family, and `a` PTX on its own.
        """
        match = _NAME.fullmatch(target)
        if match is None or int(match[1]) > self.number:
            return False
        number = int(match[1])
        return {"": True, "f": number // 10 == self.number // 10, "a": number == self.number}[match[2]]
