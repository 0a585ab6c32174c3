"""Plans that were measured on a GPU, and that replace the planner's."""

import os
from collections.abc import Hashable
from typing import TypeVar

from xqajit.errors import SpecError
from xqajit.jit import settings
from xqajit.jit.arch import Arch
from xqajit.jit.manifest.entries import read_entries
from xqajit.jit.manifest.groups import expand
from xqajit.jit.op import op_of
from xqajit.jit.spec import Spec

AnySpec = TypeVar("AnySpec", bound=Spec)


class TunedPlans:
    """The entries with tuning fields of a manifest: the one given, or else XQAJIT_TUNED's, if any."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._path = settings.tuned_path(path)
        self._entries: dict[Hashable, Spec] = {}
        if self._path is None:
            return
        # A [[model]] entry cannot hold a plan.
        specs = expand([each.kernels() for each in read_entries(self._path) if each.kind == "kernel"])
        for entry in filter(lambda entry: entry.tuning(), specs):
            earlier = self._entries.setdefault(entry.tuning_key(), entry)
            if earlier.tuning() != entry.tuning():
                raise SpecError(f"{self._path} has two plans for one kernel, {earlier} and {entry}; keep one")

    def __bool__(self) -> bool:
        return bool(self._entries)

    def apply(self, spec: AnySpec, arch: Arch) -> AnySpec:
        """Returns the spec to build, with its tuned plan if it has one. Applying it again changes nothing."""
        entry = self._entries.get(spec.tuning_key()) if self else None
        if entry is None or (tuned := spec.tuned_by(entry)) == spec:
            return spec
        try:
            op_of(tuned).plan(tuned, arch)
        except SpecError as error:
            raise SpecError(
                f"{self._path} has a plan that does not suit {arch}, {entry}: {error}. Run `xqajit tune` on this GPU"
            ) from None
        return tuned
