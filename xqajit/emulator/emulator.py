"""The emulator's public face."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from xqajit.errors import SpecError
from xqajit.memory import Buffer, TensorMap

from .architecture import Architecture
from .profile import Profile

# Launches share decoded kernels and their registers. They hold the GIL nearly throughout, so taking turns costs little.
_launching = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_launching.acquire, after_in_parent=_launching.release, after_in_child=_launching.release
    )


class Emulator:
    """Emulates a GPU of the given architecture and SM count. `seed` chooses the order in which blocks run."""

    def __init__(self, arch: str = "sm_90a", sm_count: int = 4, seed: int = 0) -> None:
        self._architecture = Architecture.parse(arch)
        if isinstance(sm_count, bool) or not isinstance(sm_count, int | np.integer) or sm_count < 1:
            raise SpecError(f"sm_count is {sm_count!r}, and must be a positive integer")
        self.arch = arch
        self.sm_count = int(sm_count)
        self.seed = seed
        self._profiles: dict[int, Profile] = {}

    def __repr__(self) -> str:
        return f"Emulator({self.arch!r}, sm_count={self.sm_count}, seed={self.seed})"

    @contextmanager
    def profile(self) -> Iterator[Profile]:
        """Counts the launches on this emulator, from any thread, until the block ends. Profiles may nest."""
        profile = Profile()
        self._profiles[id(profile)] = profile
        try:
            yield profile
        finally:
            del self._profiles[id(profile)]

    def launch(
        self,
        ptx: str,
        *,
        grid: tuple[int, int, int],
        threads: int | tuple[int, int, int],
        shared_bytes: int,
        params: Sequence[bytes | TensorMap],
        buffers: Sequence[Buffer],
        source: str = "",
        place_of: Callable[[int], str] | None = None,
        dependent: bool = False,
        tcgen05_fences: bool = True,
    ) -> None:
        """Runs the PTX's one kernel to its end, or raises KernelFault.

        `shared_bytes` is the dynamic shared memory. `buffers` are all the global memory that the kernel may touch,
        and must stay alive during the call. A fault quotes the lines of `source` that the PTX's `.loc` names,
        each with what `place_of` returns for its number.
        `dependent` says that the launch may overlap the stream's previous kernel. Without `tcgen05_fences`, any
        synchronisation orders accesses to tensor memory, as Triton's and CUTLASS's kernels assume.
        """
        from . import launcher  # a process that only uses a GPU never pays for importing the interpreter

        with _launching:
            _warn_once()
            profiles = list(self._profiles.values())
            counted = Profile() if profiles else None
            block_shape = threads if isinstance(threads, tuple) else (threads, 1, 1)
            launcher.run(
                ptx, grid, block_shape, shared_bytes, params, buffers, source, place_of, dependent, tcgen05_fences,
                self._architecture, self.sm_count, self.seed, counted,
            )  # fmt: skip
            if counted:
                for profile in profiles:
                    profile.add(counted)


@cache
def _warn_once() -> None:
    logging.getLogger("xqajit").warning(
        "Host arrays run on the PTX emulator, which is slow. Use device arrays for speed."
    )
