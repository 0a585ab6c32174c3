"""The plans that are worth trying for a spec. The planner says which ones fit."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, product
from typing import Any

from xqajit.errors import SpecError
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of
from xqajit.jit.spec import Spec
from xqajit.ops.attention.spec import AttentionSpec
from xqajit.ops.recurrent.spec import RecurrentSpec

Tunable = AttentionSpec | RecurrentSpec

_RECURRENT_VALUES: dict[str, tuple[int, ...]] = {"stages": (2, 3, 4), "chunk_tokens": (64, 32, 16)}
_ATTENTION_VALUES = {
    "stages": (2, 3, 4, 5, 6, 8),
    "tile_tokens": (128, 64, 32, 16),
    "blocks_per_sm": (1, 2, 3, 4),
    "warps": (4, 8, 2),
}


def _values(spec: Spec) -> dict[str, tuple[int, ...]]:
    return _RECURRENT_VALUES if isinstance(spec, RecurrentSpec) else _ATTENTION_VALUES


def planned_kernel(spec: Tunable) -> Spec:
    """Returns the kernel that a plan shapes. Of a recurrence's three, that is the scan."""
    return replace(spec, part="scan") if isinstance(spec, RecurrentSpec) else spec


def plan_of(spec: Spec, arch: Arch) -> dict[str, Any] | None:
    """Returns the value that each tuning field comes to, or None for a kernel that has no such choices."""
    choices, names = op_of(spec).plan(spec, arch).choices, ("family", *_values(spec))
    return {name: choices[name] for name in names} if choices.keys() >= set(names) else None


def candidates(spec: Tunable, arch: Arch) -> Iterator[Tunable]:
    """Yields every plan but the planner's, once, and with all fields set, so that it outlives a change of
    the planner.
    """
    seen = [None, plan_of(spec, arch)]
    for overrides in _overrides(spec):
        with suppress(SpecError):
            if (plan := plan_of(replace(spec, **overrides), arch)) not in seen and plan:
                seen.append(plan)
                yield replace(spec, **plan)


def _overrides(spec: Tunable) -> Iterator[dict[str, Any]]:
    """Lists the overrides to try, the fewest first: the planner fits the other fields around them."""
    families = [family for family in spec.families if family != "auto" and spec.family in ("auto", family)]
    for count in range(len(_values(spec)) + 1):
        for names in combinations(_values(spec), count):
            for values in product(*(_values(spec)[name] for name in names), families):
                yield dict(zip((*names, "family"), values, strict=True))
