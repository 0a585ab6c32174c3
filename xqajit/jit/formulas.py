"""The recipes of calls that differ in their sizes alone, such as a server's steps."""

from collections.abc import Callable
from typing import Any

from xqajit.jit.recent import Recent
from xqajit.runtime.formula import Place, Sizes, derive
from xqajit.runtime.recipe import Recipe

Formula = Callable[[Sizes], Recipe | None]
_FORMULAS_KEPT = 64  # a server needs about two dozen: for each row tile, for one request, for one token
_GROUPS_KEPT = 32


class Formulas:
    """Holds the formulas of one form of call.

    A number is a constant until a call changes it, which keeps the formulas short.

    They are grouped by the numbers that the body always pins, such as the heads. The layers of a model, its drafter and
    its encoder would otherwise search, and crowd out, each other's.

    Threads need no lock: each formula checks all that it assumes, so a lost update only costs a run of the body.
    """

    def __init__(self) -> None:
        self._first: Sizes | None = None
        self._varying: frozenset[Place] = frozenset()
        self._always_pinned: tuple[Place, ...] = ()
        self._groups = Recent[tuple[int, ...], _Group](_GROUPS_KEPT)

    def recipe(self, sizes: Sizes) -> Recipe | None:
        """Returns the recipe for these sizes, or None unless an earlier call took the same way through the body.

        The arrays must have that call's ranks.
        """
        group = self._groups.get(self._pinned_values(sizes))
        return group.recipe(sizes) if group else None

    def learn(self, sizes: Sizes, body: Callable[[Sizes], Recipe]) -> Recipe:
        """Runs the body. A refused call leaves nothing behind."""
        varying = self._varying | _differences(self._first or sizes, sizes)
        if not varying:
            recipe, self._first = body(sizes), sizes
            return recipe
        formula, pinned = _derive_with_pins(body, sizes, varying)
        if varying != self._varying:
            self._start_afresh(varying, pinned)
        elif not pinned.issuperset(self._always_pinned):
            self._start_afresh(varying, pinned.intersection(self._always_pinned))
        key = self._pinned_values(sizes)
        (self._groups.get(key) or self._groups.add(key, _Group())).add(formula)
        own = formula(sizes)
        assert own, "a formula serves the sizes that it was derived from"
        return own

    def _start_afresh(self, varying: frozenset[Place], always_pinned: set[Place]) -> None:
        self._varying, self._always_pinned, self._groups = varying, tuple(always_pinned), Recent(_GROUPS_KEPT)

    def _pinned_values(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple([sizes[row][at] for row, at in self._always_pinned])


class _Group:
    def __init__(self) -> None:
        self._latest_first: tuple[Formula, ...] = ()

    def recipe(self, sizes: Sizes) -> Recipe | None:
        formulas = self._latest_first
        for formula in formulas:
            if recipe := formula(sizes):
                if formula is not formulas[0]:
                    at = formulas.index(formula)
                    self._latest_first = formula, *formulas[:at], *formulas[at + 1 :]
                return recipe
        return None

    def add(self, formula: Formula) -> None:
        self._latest_first = formula, *self._latest_first[: _FORMULAS_KEPT - 1]


def _derive_with_pins(
    body: Callable[[Sizes], Recipe], sizes: Sizes, varying: frozenset[Place]
) -> tuple[Formula, set[Place]]:
    pinned: set[Place] = set()

    def noting_pins(traced: Any) -> Recipe:
        recipe = body(traced)
        pinned.update((row, at) for row, at in varying if traced[row][at].is_pinned)
        return recipe

    return derive(noting_pins, sizes, varying), pinned


def _differences(first: Sizes, second: Sizes) -> set[Place]:
    return {
        (row, at)
        for row, numbers in enumerate(zip(first, second, strict=True))
        for at, (one, other) in enumerate(zip(*numbers, strict=True))
        if one != other
    }
