"""Where a kernel comes from when it is not in memory: the disk cache, a bundle, or NVRTC."""

import logging
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from xqajit.errors import CacheMiss, CompileError, InputError
from xqajit.jit import compilers, nvrtc, settings
from xqajit.jit.arch import Arch
from xqajit.jit.artifact import Artifact, Origin, key_of
from xqajit.jit.bundle import Bundle
from xqajit.jit.entry import DamagedEntry, Entry
from xqajit.jit.op import Plan, op_of
from xqajit.jit.render import render
from xqajit.jit.source_map import SourceMap
from xqajit.jit.spec import Spec
from xqajit.jit.store import Store
from xqajit.jit.threads import thread_lock

logger = logging.getLogger("xqajit")

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Order:
    """All that is known of a kernel before it is compiled."""

    spec: Spec
    arch: Arch
    plan: Plan
    source: str
    key: str

    @classmethod
    def of(cls, spec: Spec, arch: Arch) -> "Order":
        plan = op_of(spec).plan(spec, arch)
        source = render(plan, arch)
        return cls(spec, arch, plan, source, key_of(source, arch))

    def artifact(self, entry: Entry, origin: Origin) -> Artifact:
        binary = entry.binary
        return Artifact(
            key=self.key,
            source=self.source,
            cubin=binary.cubin,
            ptx=binary.ptx,
            registers=binary.registers,
            stack_bytes=binary.stack_bytes,
            shared_bytes=binary.static_shared_bytes + self.plan.shared_bytes,
            origin=origin,
            compile_seconds=entry.compile_seconds,
        )


class Supply:
    def __init__(
        self, cache_dir: Location | None = None, bundles: Iterable[Location] = (), allow_compile: bool = True
    ) -> None:
        if not isinstance(allow_compile, bool):
            raise InputError(f"allow_compile={allow_compile!r} must be True or False")
        if isinstance(bundles, str) or not isinstance(bundles, Iterable):
            bundles = () if bundles is None else [bundles]
        self.store = Store(cache_dir)
        self.bundles = [Bundle(location) for location in list(bundles) or settings.bundles()]
        by_environment = settings.compiling_forbidden()
        self.allow_compile = allow_compile and not by_environment
        self._forbidden_by = "XQAJIT_NO_COMPILE" if by_environment else "allow_compile=False"

    def look_up(self, order: Order) -> tuple[Entry, Origin] | None:
        """Finds a kernel on disk or in a bundle, and compiles and writes nothing.

        One from a faulty compiler is taken only where there is no other.
        """
        faulty = None
        for entry, origin in self._copies_of(order):
            if entry is None:
                continue
            if not compilers.is_faulty(entry.compiler, order.arch):
                return entry, origin
            faulty = faulty or (entry, origin)
        return faulty

    def _copies_of(self, order: Order) -> Iterator[tuple[Entry | None, Origin]]:
        yield self.store.get(order.key), "disk"
        for bundle in self.bundles:
            yield bundle.get(order.key), "bundle"
            for compiler in bundle.newer_compilers():
                entry = bundle.get(key_of(order.source, order.arch, compiler))
                yield entry and replace(entry, key=order.key), "bundle"  # so that the disk cache can serve it alone

    def fetch(self, order: Order) -> tuple[Entry, Origin]:
        if found := self.look_up(order):
            if found[1] == "bundle":
                self.store.put(found[0])
            return found
        nvrtc.require_support(order.arch)
        if not self.allow_compile:
            raise self._miss(order)
        with self.store.compiling(order.key):
            if entry := self.store.get(order.key):
                return entry, "disk"
            entry = _compile(order)
            self.store.put(entry)
        return entry, "compiled"

    def _miss(self, order: Order) -> CacheMiss:
        """Builds the error for a missing kernel. Its whole text is a manifest: what is not the entry is a comment."""
        notes = [
            f"{self._forbidden_by} forbids compiling, and {order.spec} for {order.arch} is in no cache or bundle.",
            self._why_not_cached(order.key),
            *(bundle.why_missing(order.key) for bundle in self.bundles),
            f"Put this in a manifest, and run: xqajit warm MANIFEST.toml --arch {order.arch}",
        ]
        comments = ["# " + "".join(c if c.isprintable() else " " for c in note) for note in notes]
        return CacheMiss("\n".join([*comments, order.spec.manifest_entry(), ""]))

    def _why_not_cached(self, key: str) -> str:
        store = self.store
        try:
            store.read(key)
        except FileNotFoundError:
            pass
        except DamagedEntry as error:
            return f"The cache {store.root} has it, but {error}."
        except OSError as error:
            return f"The cache {store.root} cannot be used: {error}."
        with suppress(OSError, DamagedEntry, IndexError):
            if (compiler := store.read(store.sample()[-1]).compiler) != nvrtc.version():
                return (
                    f"The cache {store.root} was filled with NVRTC {compiler}, "
                    f"and this process has NVRTC {nvrtc.version()}."
                )
        return f"The cache {store.root} lacks it."


@cache
def _warn_once(fault: str) -> None:
    logger.warning("%s, which may give wrong results; %s", fault, compilers.WAY_OUT)


def _with_template_lines(error: CompileError, order: Order) -> CompileError:
    place = SourceMap(order.plan, order.arch).place
    log = re.sub(r"/kernel\.cu\((\d+)\)", lambda at: f"{place(int(at[1]))} (source line {at[1]})", error.log)
    return CompileError(f"{error.summary}, compiling {order.spec} for {order.arch}", log)


def _compile(order: Order) -> Entry:
    if compilers.is_faulty(nvrtc.version(), order.arch):
        with thread_lock("warning"):
            _warn_once(compilers.describe_fault(nvrtc.version()))
    started = time.perf_counter()
    try:
        binary = nvrtc.compile_source(order.source, order.arch)
    except CompileError as error:
        raise _with_template_lines(error, order) from None
    seconds = round(time.perf_counter() - started, 3)
    # A program that has not set up logging shows only warnings, and its user should learn why a call was slow.
    level = logging.INFO if logger.hasHandlers() else logging.WARNING
    logger.log(level, "compiled %s for %s in %.2f s", order.spec, order.arch, seconds)
    return Entry(order.key, str(order.spec), str(order.arch), nvrtc.version(), seconds, binary)
