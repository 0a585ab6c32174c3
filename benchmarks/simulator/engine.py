"""An engine whose calls on host arrays execute their cubins on the simulated GPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import xqajit
from benchmarks.simulator.cubin import Cubin, load_cubin
from benchmarks.simulator.gpu import SimulatedGpu, Span
from benchmarks.simulator.hardware import H100, Hardware
from xqajit.jit.arch import Arch
from xqajit.memory import TensorMap
from xqajit.runtime.launcher import HostMemoryLauncher, Launcher
from xqajit.runtime.libraries import HOST
from xqajit.runtime.record import Program, Step

ARCH = "sm_90a"


class _SimulatingLauncher(HostMemoryLauncher):
    def __init__(self, hardware: Hardware) -> None:
        self.arch, self.sm_count, self.hardware = ARCH, hardware.sm_count, hardware
        self.gpu: SimulatedGpu | None = None

    def _run(self, step: Step, addresses: Sequence[int]) -> None:
        gpu, program, moved = self.gpu or SimulatedGpu(self.hardware), step.program, list(addresses)
        spans = [
            Span(
                addresses[view.address_index] + view.span[0],
                addresses[view.address_index] + view.span[1],
                view.address_index in step.written,
            )
            for view in step.views
            if view.size
        ]
        mapping = gpu.map(spans)
        for view in step.views:
            moved[view.address_index] = mapping(addresses[view.address_index])
        parameters: list[bytes | TensorMap] = [step.params(moved), *step.placed_maps(moved)]
        block = program.threads, 1, 1
        gpu.launch(load_cubin(program.cubin), step.grid, block, program.dynamic_shared_bytes, parameters, mapping)


class SimulatedEngine(xqajit.Engine):
    def __init__(self, hardware: Hardware = H100, **options: Any) -> None:
        super().__init__(emulator=xqajit.Emulator(ARCH, sm_count=hardware.sm_count), **options)
        self.arch, self.sm_count, self.hardware = ARCH, hardware.sm_count, hardware
        self._simulating = _SimulatingLauncher(hardware)
        self._specs: dict[bytes, xqajit.Spec] = {}

    def _program_for(self, spec: xqajit.Spec, arch: Arch) -> Program:
        program = super()._program_for(spec, arch)
        self._specs[program.cubin] = self._plans.apply(spec, arch)
        return program

    def spec_of(self, cubin: Cubin) -> xqajit.Spec:
        return self._specs[cubin.image]

    @contextmanager
    def timing(self, profiles: bool = False) -> Iterator[SimulatedGpu]:
        """The calls within run on one GPU, which lists their launches. Other launches each get a new one."""
        self._simulating.gpu = SimulatedGpu(self.hardware, profiles)
        try:
            yield self._simulating.gpu
        finally:
            self._simulating.gpu = None

    def _launcher_for(self, device: int) -> Launcher:
        return self._simulating if device == HOST else super()._launcher_for(device)
