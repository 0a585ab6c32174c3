"""The recipes of calls that differ in their sizes alone, such as a server's steps."""

from collections.abc import Callable

from xqajit.runtime.formula import Place, Sizes, derive
from xqajit.runtime.recipe import Recipe

_FORMULAS_KEPT = 32  # a server needs about a dozen: for each row tile, for one request, for one token


class Formulas:
    """A number is a constant until a call changes it, which keeps the formulas short.

    Threads need no lock: each formula checks all that it assumes, so a lost update only costs a run of the body.
    """

    def __init__(self) -> None:
        self._first: Sizes | None = None
        self._varying: frozenset[Place] = frozenset()
        self._latest_first: tuple[Callable[[Sizes], Recipe | None], ...] = ()

    def recipe(self, sizes: Sizes) -> Recipe | None:
        """None unless an earlier call took the same way through the body."""
        formulas = self._latest_first
        for formula in formulas:
            if recipe := formula(sizes):
                if formula is not formulas[0]:
                    at = formulas.index(formula)
                    self._latest_first = formula, *formulas[:at], *formulas[at + 1 :]
                return recipe
        return None

    def learn(self, sizes: Sizes, body: Callable[[Sizes], Recipe]) -> Recipe:
        """Runs the body. A refused call leaves nothing behind."""
        varying = self._varying | _differences(self._first or sizes, sizes)
        if not varying:
            recipe, self._first = body(sizes), sizes
            return recipe
        formula = derive(body, sizes, varying)
        still_of_use = self._latest_first[: _FORMULAS_KEPT - 1] if varying == self._varying else ()
        self._varying, self._latest_first = varying, (formula, *still_of_use)
        own = formula(sizes)
        assert own, "a formula serves the sizes that it was derived from"
        return own


def _differences(first: Sizes, second: Sizes) -> set[Place]:
    return {
        (row, at)
        for row, numbers in enumerate(zip(first, second, strict=True))
        for at, (one, other) in enumerate(zip(*numbers, strict=True))
        if one != other
    }
