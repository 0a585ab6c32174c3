"""What a launcher is, and the one for host arrays."""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from xqajit.emulator import Buffer, Emulator
from xqajit.errors import KernelFault
from xqajit.runtime.libraries import Library
from xqajit.runtime.record import COUNTER_BYTES, LaunchRecord

Buffers = Callable[[], Sequence[Buffer]]


class Workspace(NamedTuple):
    scratch: int  # addresses
    counters: int
    scratch_bytes: int
    owner: Any  # keeps the memory alive


NO_WORKSPACE = Workspace(0, 0, 0, None)


class Launcher(Protocol):
    arch: str
    sm_count: int

    def queue(self, stream: int) -> Hashable | None:
        """Launches in one queue never overlap, so they may share a workspace. None means: share nothing."""

    def workspace(self, library: Library, stream: int, scratch_bytes: int) -> Workspace: ...

    def ready(self, record: LaunchRecord, stream: int, buffers: Buffers) -> Callable[[], None]:
        """A function that makes the launch, as often as it is called."""


class HostLauncher:
    """Runs launch records on the emulator."""

    def __init__(self, emulator: Emulator) -> None:
        self.arch, self.sm_count, self._emulator = emulator.arch, emulator.sm_count, emulator

    def queue(self, stream: int) -> None:
        return None

    def workspace(self, library: Library, stream: int, scratch_bytes: int) -> Workspace:
        scratch, counters = np.empty(scratch_bytes, np.uint8), np.zeros(COUNTER_BYTES, np.uint8)
        return Workspace(scratch.ctypes.data, counters.ctypes.data, scratch_bytes, (scratch, counters))

    def ready(self, record: LaunchRecord, stream: int, buffers: Buffers) -> Callable[[], None]:
        def launch() -> None:
            program, used = record.program, buffers()
            self._emulator.launch(
                program.ptx,
                grid=record.grid,
                threads=program.threads,
                shared_bytes=program.dynamic_shared_bytes,
                params=[record.params, *record.tensor_maps],
                buffers=used,
                source=program.source,
            )
            if any(buffer.name == "counters" and any(_contents(buffer)) for buffer in used):
                raise KernelFault("the kernel left a counter above zero, which would mislead its next launch on a GPU")

        return launch


def _contents(buffer: Buffer) -> bytes:
    return ctypes.string_at(buffer.address, COUNTER_BYTES)
