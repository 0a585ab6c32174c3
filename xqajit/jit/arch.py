"""GPU architectures."""

import re
from dataclasses import dataclass

from xqajit.errors import SpecError

KIB = 1024
RESERVED_SHARED_BYTES = KIB  # the driver's share of each block
_SHARED_KIB_PER_SM = {80: 164, 87: 164, 90: 228, 100: 228, 101: 228, 103: 228, 110: 228}
_SMALLEST_SHARED_KIB = 100
_BLACKWELL = (100, 101, 103, 110, 120, 121)
# People name a GPU where its architecture is meant.
_PRODUCTS = {
    "sm_80": "A100|A800|A30|Ampere",
    "sm_86": "A10G?|A40|A6000|30[0-9]0",
    "sm_89": "L4|L20|L40S?|40[0-9]0|Ada",
    "sm_90a": "G?H200|H100|H800|H20|Hopper",
    "sm_100": "G?B200|B100",
    "sm_103": "G?B300",
    "sm_120": "50[0-9]0",
}


@dataclass(frozen=True)
class Arch:
    number: int

    @classmethod
    def parse(cls, name: "str | Arch") -> "Arch":
        """Parses an architecture's name.

        A chip has one build whatever the suffix, so that `warm` and the GPU arrive at the same key.
        """
        if isinstance(name, Arch):
            return name
        match = re.fullmatch(r"sm_?([0-9]{2,3})[af]?", str(name), re.IGNORECASE)
        if not match or int(match[1]) < 80:
            for arch, products in _PRODUCTS.items():
                if re.search(rf"(\b|RTX_?)({products})(\b|_)", str(name), re.IGNORECASE):
                    raise SpecError(f"arch={name!r} names a GPU; use its architecture, which is {arch}")
            raise SpecError(f"arch={name!r} is not supported; use sm_80 or later, such as sm_80, sm_90a or sm_120")
        return cls(int(match[1]))

    def __str__(self) -> str:
        return "sm_90a" if self.has_wgmma else f"sm_{self.number}"

    @property
    def target(self) -> str:
        """Returns the name that the compiler takes.

        The suffix `a` unlocks the instructions that later chips need not have.
        """
        return f"sm_{self.number}a" if self.is_blackwell else str(self)

    @property
    def is_blackwell(self) -> bool:
        return self.number in _BLACKWELL

    @property
    def has_wgmma(self) -> bool:
        return self.number == 90

    @property
    def has_tcgen05(self) -> bool:
        return self.number in (100, 103)

    @property
    def has_dependent_launch(self) -> bool:
        return self.number >= 90

    @property
    def has_fp8_cvt(self) -> bool:
        return self.number >= 89

    @property
    def has_fp8_mma(self) -> bool:
        """Whether mma.sync multiplies fp8. For the other chips from sm_89 on, ptxas converts its operands first."""
        return self.number in (89, 120, 121)

    @property
    def has_fp4_cvt(self) -> bool:
        return self.is_blackwell

    @property
    def shared_bytes_per_sm(self) -> int:
        return KIB * _SHARED_KIB_PER_SM.get(self.number, _SMALLEST_SHARED_KIB)

    def shared_bytes_per_block(self, blocks_per_sm: int = 1) -> int:
        return self.shared_bytes_per_sm // blocks_per_sm - RESERVED_SHARED_BYTES
