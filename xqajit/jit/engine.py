"""The factory's front: a spec in, a kernel out."""

import logging
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from xqajit.emulator import Emulator
from xqajit.errors import InputError
from xqajit.jit import nvrtc
from xqajit.jit.arch import Arch
from xqajit.jit.artifact import Artifact, key_of
from xqajit.jit.dispatch import Dispatcher, Kernel, Prepare
from xqajit.jit.op import op_of
from xqajit.jit.render import render
from xqajit.jit.spec import Spec
from xqajit.runtime.launcher import HostLauncher, Launcher
from xqajit.runtime.libraries import HOST
from xqajit.runtime.record import Program

logger = logging.getLogger("xqajit")


class Engine(Dispatcher):
    def __init__(
        self,
        cache_dir: str | os.PathLike[str] | None = None,
        bundles: Iterable[str | os.PathLike[str]] = (),
        allow_compile: bool = True,
        emulator: Emulator | None = None,
    ) -> None:
        super().__init__(self._launcher_for, self._program_for)
        self.emulator = emulator or Emulator()
        self._artifacts: dict[tuple[Spec, Arch], Artifact] = {}

    def compile(self, spec: Spec, arch: str | Arch) -> Artifact:
        """Needs no GPU and no driver."""
        op, arch = op_of(spec), Arch.parse(arch)
        if known := self._artifacts.get((spec, arch)):
            return known
        plan = op.plan(spec, arch)
        source = render(plan, arch)
        started = time.perf_counter()
        binary = nvrtc.compile_source(source, arch)
        logger.info("compiled %s for %s in %.2f s", spec, arch, time.perf_counter() - started)
        shared_bytes = binary.static_shared_bytes + plan.shared_bytes
        artifact = Artifact(
            key_of(source, arch),
            source,
            binary.cubin,
            binary.ptx,
            binary.registers,
            binary.stack_bytes,
            shared_bytes,
            "compiled",
        )
        self._artifacts[spec, arch] = replace(artifact, origin="memory")
        return artifact

    def kernel(self, spec: Spec) -> Kernel:
        return Kernel(spec, self._launcher_for, self._program_for)

    def _program_for(self, spec: Spec, arch: Arch) -> Program:
        built, plan = self.compile(spec, arch), op_of(spec).plan(spec, arch)
        return Program(
            built.key,
            plan.entry,
            built.source,
            built.ptx,
            built.cubin,
            plan.threads,
            plan.shared_bytes,
            plan.params.dtype,
        )

    def _launcher_for(self, device: int) -> Launcher:
        if device == HOST:
            return HostLauncher(self.emulator)
        from xqajit.runtime.gpu import gpu_launcher  # the driver's bindings take a while to import

        return gpu_launcher(device)


@cache
def default_engine() -> Engine:
    return Engine()


def run(prepare: Prepare, arguments: dict[str, Any]) -> Any:
    """The body of every op's function, which passes its `locals()`."""
    engine, stream = arguments.pop("engine"), arguments.pop("stream")
    if engine is None:
        engine = default_engine()
    elif not isinstance(engine, Dispatcher):
        raise InputError(f"engine={engine!r} must be an xqajit.Engine")
    return engine.dispatch(prepare, arguments, stream)
