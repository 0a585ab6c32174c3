"""The launcher for host arrays."""

from collections.abc import Sequence

from xqajit.emulator import Emulator
from xqajit.runtime.launcher import HostMemoryLauncher
from xqajit.runtime.record import Step


class HostLauncher(HostMemoryLauncher):
    """Runs launch records on the emulator."""

    def __init__(self, emulator: Emulator) -> None:
        self.arch, self.sm_count, self._emulator = emulator.arch, emulator.sm_count, emulator

    def _run(self, step: Step, addresses: Sequence[int]) -> None:
        program = step.program
        self._emulator.launch(
            program.ptx,
            grid=step.grid,
            threads=program.threads,
            shared_bytes=program.dynamic_shared_bytes,
            params=[step.params(addresses), *step.placed_maps(addresses)],
            buffers=step.buffers(addresses),
            source=program.source,
            place_of=program.place_of,
            dependent=program.dependent,
        )
