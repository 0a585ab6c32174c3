"""The register file: one array per register, with an element per thread."""

import numpy as np

from .faults import Unsupported
from .numbers import TYPES, UNSIGNED
from .parser import Scope

_SLAB_REGISTERS = 128
_POISON = 0xFF  # NaN as a float, and out of bounds as an address


class Register:
    __slots__ = ("itemsize", "name", "raw", "views")

    def __init__(self, name: str, raw: np.ndarray, itemsize: int) -> None:
        self.name = name
        self.raw = raw
        self.itemsize = itemsize
        self.views: dict[np.dtype, np.ndarray] = {}

    def view(self, dtype: np.dtype) -> np.ndarray:
        """Returns the register as `dtype`: its low bytes, if that is narrower."""
        view = self.views.get(dtype)
        if view is None:
            if dtype.itemsize > self.itemsize:
                raise Unsupported(f"{self.name} as a {8 * dtype.itemsize}-bit operand")
            view = self.raw.view(dtype)
            if dtype.itemsize < self.itemsize:
                view = view[:: self.itemsize // dtype.itemsize]
            self.views[dtype] = view
        return view


class RegisterFile:
    """Registers keep their arrays for good, so that decoded instructions can hold on to them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.special: dict[str, np.ndarray] = {}
        self.carry = np.zeros(size, bool)
        self._registers: dict[tuple[Scope, str], Register] = {}
        self._constants: dict[tuple[int, np.dtype], np.ndarray] = {}
        self._slabs: list[tuple[np.ndarray, int]] = []
        self._free_rows: dict[tuple[int, int], list[np.ndarray]] = {}

    def find(self, scope: Scope, name: str) -> Register | None:
        register = self._registers.get((scope, name))
        if register is None and (declaration := scope.find_register(name)):
            owner, type_name = declaration
            register = self._registers.get((owner, name)) or self._allocate(name, type_name)
            self._registers[owner, name] = register
        return register

    def constant(self, bits: int, dtype: np.dtype) -> np.ndarray:
        """Returns a constant as a whole array, since NumPy is slower with a scalar operand."""
        array = self._constants.get((bits, dtype))
        if array is None:
            array = self._constants[bits, dtype] = np.full(self.size, bits, UNSIGNED[dtype.itemsize]).view(dtype)
        return array

    def set_special(self, name: str, values: int | np.ndarray) -> None:
        if name not in self.special:
            self.special[name] = np.zeros(self.size, np.uint32)
        self.special[name][:] = values

    def poison(self) -> None:
        """Forgets the previous block, so that a register read before its first write gives the same bits always."""
        for slab, fill in self._slabs:
            slab.fill(fill)

    def _allocate(self, name: str, type_name: str) -> Register:
        if type_name not in TYPES:
            raise Unsupported(f"the register type .{type_name}")
        itemsize, fill = TYPES[type_name].itemsize, 0 if type_name == "pred" else _POISON
        rows = self._free_rows.setdefault((itemsize, fill), [])
        if not rows:
            slab = np.full((_SLAB_REGISTERS, self.size * itemsize), fill, np.uint8)
            self._slabs.append((slab, fill))
            rows.extend(slab)
        return Register(name, rows.pop(), itemsize)
