"""What a launch needs to know of a cubin with one kernel."""

import io
import struct
from collections.abc import Iterator
from functools import lru_cache

from elftools.elf.elffile import ELFFile

from benchmarks import nvdisasm
from benchmarks.simulator.errors import SimulatorError
from benchmarks.simulator.sass import read_listing

_SIZED_FORMAT = 4
_PARAMETER, _REGISTERS, _STACK = 0x17, 0x2F, 0x12  # nvdisasm calls them KPARAM_INFO, REGCOUNT and MIN_STACK_SIZE


class Cubin:
    def __init__(self, image: bytes) -> None:
        self.image, self._elf = image, ELFFile(io.BytesIO(image))
        sections = {section.name: section for section in self._elf.iter_sections()}
        names = [name.removeprefix(".text.") for name in sections if name.startswith(".text.")]
        if (listing := nvdisasm.disassemble(image, "--print-line-info-inline")) is None:
            raise SimulatorError(nvdisasm.MISSING)
        if len(names) != 1 or "sm_90" not in listing[:1000]:
            raise SimulatorError(f"the simulator takes a cubin with one kernel for sm_90a; this one has {names}")
        (self.name,) = names
        self.listing = read_listing(listing, sections[f".text.{self.name}"].data())

        attributes = [each for name in (".nv.info", f".nv.info.{self.name}") for each in _read(sections[name].data())]
        self.registers, self.stack_bytes = (
            max((struct.unpack("<II", data)[1] for kind, data in attributes if kind == wanted), default=0)
            for wanted in (_REGISTERS, _STACK)
        )
        parameters = [struct.unpack_from("<IHH", data) for kind, data in attributes if kind == _PARAMETER]
        self.parameter_offsets = sorted(offset for _, _, offset in parameters)
        shared = sections.get(f".nv.shared.{self.name}")
        self.static_shared_bytes = shared["sh_size"] if shared else 0
        self.constant_banks = {
            int(name[len(".nv.constant")]): section.data()
            for name, section in sections.items()
            if name.startswith(".nv.constant")
        }

    def variable(self, name: str) -> bytes:
        """The initial value of a `__device__` or `__constant__` variable."""
        (symbols,) = self._elf.iter_sections("SHT_SYMTAB")
        (symbol,) = (each for each in symbols.iter_symbols() if each.name == name)  # type: ignore[attr-defined]
        return self._elf.get_section(symbol["st_shndx"]).data()[symbol["st_value"] :][: symbol["st_size"]]


def _read(info: bytes) -> Iterator[tuple[int, bytes]]:
    """The attributes of an .nv.info section that are longer than two bytes."""
    while info:
        form, kind, size = struct.unpack_from("<BBH", info)
        if form == _SIZED_FORMAT:
            yield kind, info[4 : 4 + size]
        info = info[4 + size * (form == _SIZED_FORMAT) :]


load_cubin = lru_cache(maxsize=64)(Cubin)
