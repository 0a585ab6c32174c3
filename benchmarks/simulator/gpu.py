"""Launches cubins on the simulated GPU, over arrays that stay where they are on the host."""

import ctypes
import math
import struct
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from benchmarks.simulator import core
from benchmarks.simulator.cubin import Cubin
from benchmarks.simulator.errors import SimulatorError
from benchmarks.simulator.hardware import H100, Hardware
from xqajit.errors import KernelFault
from xqajit.memory import TensorMap

_RESERVED_SHARED_BYTES = 1024  # at the start of each block's
_PARAMETERS_OFFSET = 0x210  # in constant bank 0
_INSTRUCTIONS_BETWEEN_SIGNALS = 1 << 21
Dimensions = tuple[int, int, int]


class Span(NamedTuple):
    """Host memory that a launch may touch."""

    start: int
    end: int
    writable: bool = False


@dataclass(frozen=True)
class Launched:
    cubin: Cubin
    cycles: int
    instructions: int  # of warps
    tensor_cycles: int  # summed over the tensor cores
    dram_bytes: int
    l2_bytes: int
    # When profiling: for each warp of the block that ended last, a core.SAMPLE for each instruction.
    samples: np.ndarray | None = field(repr=False)


class Mapping:
    """Gives a launch's arrays device addresses which do not depend on the host's, so that times can be repeated."""

    def __init__(self, spans: Iterable[Span], numbers: dict[int, int]) -> None:
        """`numbers` has the regions of earlier launches by their host addresses, so that L2 knows them again."""
        spans = [span for span in spans if span.start < span.end]
        self._spans: list[Span] = []
        for span in sorted(spans):
            if self._spans and span.start < self._spans[-1].end:
                earlier = self._spans.pop()
                span = Span(earlier.start, max(earlier.end, span.end), earlier.writable or span.writable)
            self._spans.append(span)
        for span in spans:  # in the caller's order, which is the same in every run
            numbers.setdefault(self._span_of(span.start).start, len(numbers) + 1)
        self._numbers = numbers

    def _span_of(self, address: int) -> Span:
        return next((span for span in self._spans if span.start <= address < span.end), Span(0, 0))

    def __call__(self, address: int) -> int:
        """A region starts a line, as a GPU's allocations do, but keeps any misalignment. Other addresses are bad."""
        if not (span := self._span_of(address)).end:
            return address and 256
        return (self._numbers[span.start] << core.REGION_SHIFT) + span.start % 16 + address - span.start

    def regions(self) -> ctypes.Array[core.Region]:
        regions = [core.Region(self(start), end - start, start, writable) for start, end, writable in self._spans]
        return (core.Region * len(regions))(*regions)


class Code:
    """A cubin's instructions in the core."""

    def __init__(self, cubin: Cubin, hardware: Hardware) -> None:
        listed, library = cubin.listing.instructions, core.library()
        lacking = np.zeros(len(listed), bool)
        self.handle = library.load_code(core.packed(hardware), listed.ctypes.data, len(listed), lacking.ctypes.data)
        weakref.finalize(self, library.unload_code, self.handle)
        self.lacking = [cubin.listing.texts[pc] for pc in np.flatnonzero(lacking)]


load_code = lru_cache(maxsize=64)(Code)


class SimulatedGpu:
    """It starts with an empty L2. Launches follow each other without a gap or an overlap, and share that L2."""

    def __init__(self, hardware: Hardware = H100, profiles: bool = False) -> None:
        self.hardware, self.profiles, self.launches = hardware, profiles, list[Launched]()
        self._library, self._numbers = core.library(), dict[int, int]()
        self._handle = self._library.create_gpu(core.packed(hardware))
        weakref.finalize(self, self._library.destroy_gpu, self._handle)

    @property
    def cycles(self) -> int:
        return sum(launched.cycles for launched in self.launches)

    @property
    def seconds(self) -> float:
        return self.cycles / self.hardware.cycles_per_second

    def map(self, spans: Iterable[Span]) -> Mapping:
        return Mapping(spans, self._numbers)

    def warm(self, span: Span) -> None:
        """Puts it into L2, as the kernel that wrote it would have."""
        self._library.warm_l2(self._handle, self.map([span])(span.start), span.end - span.start)

    def launch(
        self,
        cubin: Cubin,
        grid: Dimensions,
        block: Dimensions,
        dynamic_shared_bytes: int,
        parameters: Sequence[bytes | TensorMap],
        mapping: Mapping,
    ) -> Launched:
        """The parameters hold the mapping's device addresses."""
        warps, code = math.ceil(math.prod(block) / 32), load_code(cubin, self.hardware)
        shared_bytes = max(cubin.static_shared_bytes, _RESERVED_SHARED_BYTES) + dynamic_shared_bytes
        resident = self._blocks_per_sm(cubin, warps, shared_bytes)
        banks = cubin.constant_banks | {0: _first_bank(cubin, grid, block, dynamic_shared_bytes, parameters)}
        record = core.LaunchRecord(grid, block, shared_bytes, cubin.stack_bytes, resident, self.profiles)
        for number, bank in banks.items():
            record.constants[number] = core.Bank(bank, len(bank))
        regions = mapping.regions()
        self._library.start_launch(self._handle, code.handle, record, regions, len(regions))
        while self._library.advance_launch(self._handle, _INSTRUCTIONS_BETWEEN_SIGNALS):
            pass
        if fault := self._library.read_fault(self._handle, pc := ctypes.c_uint32()).decode():
            line = "".join(f", from line {number}" for number in cubin.listing.lines[pc.value][:1])
            raise KernelFault(f"{fault}, at `{cubin.listing.texts[pc.value]}` in {cubin.name}{line}")
        totals, samples = core.Totals(), np.zeros((warps * self.profiles, len(cubin.listing.texts)), core.SAMPLE)
        self._library.finish_launch(self._handle, totals, samples.ctypes.data)
        counts = {name: getattr(totals, name) for name, *_ in totals._fields_}
        self.launches.append(Launched(cubin, samples=samples if self.profiles else None, **counts))
        return self.launches[-1]

    def _blocks_per_sm(self, cubin: Cubin, warps: int, shared_bytes: int) -> int:
        hardware, warp_registers = self.hardware, 32 * 8 * math.ceil(cubin.registers / 8)
        by_registers = hardware.sm_registers // 4 // warp_registers * 4 // warps  # each partition has its own
        limits = hardware.sm_shared_bytes // shared_bytes, hardware.sm_threads // (32 * warps), hardware.sm_blocks
        if not (blocks := min(by_registers, *limits)):
            raise SimulatorError(f"no SM has room for a block of {cubin.name} with {shared_bytes} shared bytes")
        return blocks


def _first_bank(
    cubin: Cubin, grid: Dimensions, block: Dimensions, shared_bytes: int, parameters: Sequence[bytes | TensorMap]
) -> bytes:
    """What the driver tells a kernel, at the offsets where ptxas's code reads it, and then the parameters."""
    if len(parameters) != len(cubin.parameter_offsets):
        raise SimulatorError(f"{cubin.name} takes {len(cubin.parameter_offsets)} parameters, not {len(parameters)}")
    bank = bytearray(len(cubin.constant_banks[0]))
    windows = core.SHARED_WINDOW, core.LOCAL_WINDOW
    struct.pack_into("<6I2Q2I", bank, 0, *block, *grid, *windows, cubin.stack_bytes, shared_bytes)
    struct.pack_into("<Q", bank, 0x198, core.CONSTANT_WINDOW + _PARAMETERS_OFFSET)
    for offset, parameter in zip(cubin.parameter_offsets, parameters, strict=True):
        data = pack_tensor_map(parameter) if isinstance(parameter, TensorMap) else parameter
        struct.pack_into(f"{len(data)}s", bank, _PARAMETERS_OFFSET + offset, data)
    return bytes(bank)


def pack_tensor_map(tensor_map: TensorMap) -> bytes:
    """As core/tma.h reads it."""
    tensor_map.check()
    lists = (tensor_map.dims, 5), (tensor_map.strides, 4), (tensor_map.box, 5)
    padded = [number for numbers, size in lists for number in (*numbers, *[0] * size)[:size]]
    return struct.pack("<10Q7I20x", tensor_map.address, *padded, tensor_map.itemsize, tensor_map.swizzle)
