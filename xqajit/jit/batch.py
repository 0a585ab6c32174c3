"""Many kernels at once. None stays in memory, and a failure does not stop the others."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from xqajit.errors import Error
from xqajit.jit.arch import Arch
from xqajit.jit.bundle import Bundle, describe
from xqajit.jit.op import kernels_of
from xqajit.jit.spec import Spec
from xqajit.jit.supply import Order, Supply


@dataclass
class Built:
    """What became of one kernel. What was not reached is None."""

    spec: Spec
    arch: Arch
    key: str | None = None
    origin: str | None = None
    seconds: float = 0.0
    compile_seconds: float | None = None
    registers: int | None = None
    stack_bytes: int | None = None
    shared_bytes: int | None = None
    failure: str | None = None
    companion_keys: list[str] = field(default_factory=list)  # of the other kernels that its calls launch

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"spec": {"op": self.spec.op} | self.spec.fields(), "arch": str(self.arch)}


def build_all(
    supply: Supply, kernels: Sequence[tuple[Spec, Arch]], jobs: int, export: Bundle | None = None
) -> Iterator[Built]:
    """Builds the kernels in parallel, and gives the results in order.

    Threads are enough, since NVRTC releases the GIL.
    """
    pool = ThreadPoolExecutor(jobs)
    try:
        yield from pool.map(lambda kernel: build(supply, *kernel, export=export), kernels)
    finally:
        pool.shutdown(cancel_futures=True)


def build(supply: Supply, spec: Spec, arch: Arch, *, export: Bundle | None = None) -> Built:
    built, started = Built(spec, arch), time.perf_counter()
    try:
        orders = [Order.of(each, arch) for each in kernels_of(spec, arch)]
        built.key, *built.companion_keys = (order.key for order in orders)
        entries, origins = zip(*map(supply.fetch, orders), strict=True)
    except Error as error:
        built.failure = str(error).rstrip()
    except Exception as error:  # a fault of a plan or a template
        built.failure = f"{type(error).__name__}: {error}"
    else:
        artifact = orders[0].artifact(entries[0], "compiled" if "compiled" in origins else origins[0])
        for name in ("origin", "compile_seconds", "registers", "stack_bytes", "shared_bytes"):
            setattr(built, name, getattr(artifact, name))
        try:
            if export:
                for entry in entries:
                    export.put(entry)
        except Exception as error:
            built.failure = f"it could not be exported to {export}: {describe(error)}"
    built.seconds = round(time.perf_counter() - started, 4)
    return built


def foresee(supply: Supply, spec: Spec, arch: Arch) -> Built:
    """Tells where each kernel would come from, without compiling or writing.

    The origin is None for one that would be compiled.
    """
    built = Built(spec, arch)
    try:
        orders = [Order.of(each, arch) for each in kernels_of(spec, arch)]
    except Error as error:
        built.failure = str(error).rstrip()
        return built
    built.key, *built.companion_keys = (order.key for order in orders)
    origins = {found and found[1] for found in map(supply.look_up, orders)}
    if None not in origins:
        built.origin = "bundle" if "bundle" in origins else "disk"
    return built
