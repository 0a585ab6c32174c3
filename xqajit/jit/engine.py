"""The factory's front: a spec in, a kernel out."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

from xqajit.errors import CacheMiss, InputError
from xqajit.jit.arch import Arch
from xqajit.jit.artifact import Artifact
from xqajit.jit.dispatch import Dispatcher, Kernel
from xqajit.jit.entry import Entry
from xqajit.jit.op import kernels_of, op_of
from xqajit.jit.recent import Recent
from xqajit.jit.source_map import SourceMap
from xqajit.jit.spec import Spec
from xqajit.jit.supply import Order, Supply
from xqajit.jit.threads import side_by_side, thread_lock
from xqajit.jit.tuned import TunedPlans
from xqajit.runtime.launcher import Launcher
from xqajit.runtime.libraries import HOST
from xqajit.runtime.record import Program

if TYPE_CHECKING:
    from xqajit.emulator import Emulator

_KERNELS_KEPT = 1024  # a model has a few dozen, and one that was dropped is read from the disk again


class Engine(Dispatcher):
    """Finds or compiles kernels. It looks in memory, in `cache_dir` and in each of `bundles` before it compiles one.

    XQAJIT_CACHE_DIR and XQAJIT_BUNDLES stand in for the first two, and XQAJIT_NO_COMPILE=1 forbids compiling.
    `tuned`, or XQAJIT_TUNED, is a manifest whose plans replace the planner's.
    Host arrays run on `emulator`. An engine may be shared by threads, and inherited by a fork.
    """

    def __init__(
        self,
        cache_dir: str | os.PathLike[str] | None = None,
        bundles: Iterable[str | os.PathLike[str]] = (),
        allow_compile: bool = True,
        emulator: "Emulator | None" = None,
        tuned: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(self._launcher_for, self._program_for, TunedPlans(tuned))
        if emulator is not None:
            if not isinstance(emulator, _host().Emulator):
                raise InputError(f"emulator={emulator!r} must be an xqajit.Emulator, such as xqajit.Emulator('sm_90a')")
            self.emulator = emulator
        self._emulator_was_chosen = emulator is not None
        self._supply = Supply(cache_dir, bundles, allow_compile)
        self._artifacts = Recent[tuple[Spec, Arch], Artifact](_KERNELS_KEPT)
        self._entries = Recent[str, Entry](_KERNELS_KEPT)  # by key, which specs that render alike share

    @cached_property
    def emulator(self) -> "Emulator":
        return _host().Emulator()

    def compile(self, spec: Spec, arch: str | Arch) -> Artifact:
        """Builds every kernel that the spec's calls launch, and returns the spec's own.

        It needs no GPU and no driver.
        """
        op_of(spec)
        arch = Arch.parse(arch)
        own, *companions = kernels_of(spec, arch)
        missing = [each for each in companions if not self._artifacts.get((each, arch))]
        return side_by_side(lambda each: self._compile_one(each, arch), [own, *missing])[0]

    def _compile_one(self, spec: Spec, arch: Arch) -> Artifact:
        if known := self._artifacts.get((spec, arch)):
            return known
        order = Order.of(self._plans.apply(spec, arch), arch)
        with thread_lock(order.key):
            if entry := self._entries.get(order.key):
                artifact = order.artifact(entry, "memory")
            else:
                entry, origin = self._supply.fetch(order)
                artifact = order.artifact(self._entries.add(order.key, entry), origin)
        self._artifacts.add((spec, arch), replace(artifact, origin="memory"))
        return artifact

    def preload(self, specs: Iterable[Spec]) -> list[Artifact]:
        """Builds the kernels in parallel and loads them, so that all missing ones fail at start-up, in one CacheMiss.

        They go to the current GPU, so choose the rank's device first. Where there is no GPU, or the engine was given
        an emulator, they are fetched for the emulator's architecture.
        """
        from xqajit.runtime.devices import present_archs

        if isinstance(specs, str) or not isinstance(specs, Iterable):
            raise InputError(f"specs={specs!r} must be a list of specs, such as model.specs()")
        gpu = _current_gpu() if not self._emulator_was_chosen and present_archs() else None
        arch = Arch.parse((gpu or self.emulator).arch)

        def fetch(kernel: Spec) -> Artifact | CacheMiss:
            try:
                return self._compile_one(kernel, arch)
            except CacheMiss as miss:
                return miss

        groups = [kernels_of(spec, arch) for spec in specs]
        kernels = list(dict.fromkeys(chain.from_iterable(groups)))
        found = dict(zip(kernels, side_by_side(fetch, kernels), strict=True))
        misses = [[str(found[each]) for each in group if isinstance(found[each], CacheMiss)] for group in groups]
        if any(misses):  # a spec's entry stands for its companions too
            raise CacheMiss("\n".join(dict.fromkeys(own[0] for own in misses if own)))
        if gpu:
            for kernel in kernels:
                gpu.load(self._program_for(kernel, arch))
        return [cast(Artifact, found[group[0]]) for group in groups]

    def kernel(self, spec: Spec) -> Kernel:
        """Returns the spec's `Kernel`, which is called like the spec's function, or bound to its arguments once."""
        return Kernel(spec, self._launcher_for, self._program_for, self._plans)

    def _program_for(self, spec: Spec, arch: Arch) -> Program:
        built, plan = self._compile_one(spec, arch), op_of(spec).plan(self._plans.apply(spec, arch), arch)
        return Program(
            built.key,
            plan.entry,
            built.source,
            built.ptx,
            built.cubin,
            plan.threads,
            plan.shared_bytes,
            plan.params.dtype,
            SourceMap(plan, arch).place,
        )

    def _launcher_for(self, device: int) -> Launcher:
        if device == HOST:
            return _host().HostLauncher(self.emulator)
        from xqajit.runtime.gpu import gpu_launcher  # the driver's bindings take a while to import

        return gpu_launcher(device)


def _host() -> Any:
    """Imports the host launcher on first use, so that a process that only uses a GPU never imports the emulator."""
    from xqajit.runtime import host

    return host


def _current_gpu() -> Any:
    """Returns the current GPU's launcher alone: a rank that touched its neighbours' GPUs would leave a
    context on each.
    """
    from xqajit.runtime.cupy_import import import_cupy
    from xqajit.runtime.gpu import gpu_launcher

    return gpu_launcher(import_cupy().cuda.runtime.getDevice())


@cache
def default_engine() -> Engine:
    return Engine()
