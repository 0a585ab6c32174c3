"""From a call's arguments to its launches.

Known arguments have a recipe, which only lacks their addresses. New sizes of a known form get theirs from a formula.
Only the rest run the op's body.
"""

from collections.abc import Callable, Hashable
from copy import copy
from functools import partial
from typing import Any, Self

from xqajit.errors import InputError
from xqajit.jit.arch import Arch
from xqajit.jit.call import Call
from xqajit.jit.formulas import Formulas
from xqajit.jit.op import op_of
from xqajit.jit.recent import Recent
from xqajit.jit.spec import Spec
from xqajit.jit.tuned import TunedPlans
from xqajit.runtime.arguments import Form, Viewed, launch_stream, split
from xqajit.runtime.formula import Sizes
from xqajit.runtime.launcher import Launcher
from xqajit.runtime.libraries import require_stream
from xqajit.runtime.overlap import Overlaps
from xqajit.runtime.recipe import Launch, Recipe
from xqajit.runtime.record import Program

Prepare = Callable[..., Any]
_RECIPES_KEPT, FORMS_KEPT = 4096, 512


class Dispatcher:
    def __init__(
        self,
        launcher: Callable[[int], Launcher],
        program: Callable[[Spec, Arch], Program],
        plans: TunedPlans,
        pinned: Spec | None = None,
        bind: bool = False,
    ) -> None:
        self._launcher, self._program, self._plans, self._pinned = launcher, program, plans, pinned
        self._finish: Callable[..., Any] = Recipe.bind if bind else Recipe.run
        self._recipes = Recent[Hashable, Recipe](_RECIPES_KEPT)
        self._formulas = Recent[Hashable, Formulas](FORMS_KEPT)

    def dispatch(self, prepare: Prepare, arguments: dict[str, Any], stream: Any) -> Any:
        find_stream = partial(launch_stream, arguments.values(), stream)
        form, sizes, arrays, addresses = split(arguments, find_stream)
        try:
            recipe = self._recipes.get((prepare, form, sizes))
        except TypeError:  # unhashable, so of no type that an op takes: let `prepare` name it
            return self._finish(self._run_body(prepare, arguments, find_stream, sizes), arrays, addresses, stream)
        if recipe is None:
            recipe, _ = self._new_recipe(prepare, arguments, find_stream, form, sizes)
            self._recipes.add((prepare, form, sizes), recipe)
        return self._finish(recipe, arrays, addresses, stream)

    def checker(self) -> Self:
        """Returns an engine whose calls raise what this one's would, and fetch their kernels, but launch nothing.

        With it, a caller that makes several calls can refuse before the first has written.
        """
        checking = copy(self)
        checking._finish = Recipe.check
        return checking

    def recipe_for(self, function: Callable[..., Any], /, **arguments: Any) -> tuple[Recipe, Formulas]:
        """Checks a call of an op's function and fetches its kernels, but launches nothing.

        Returns the call's launches as a recipe, and the formulas that give the recipes for other sizes. A server's
        backend keeps both, so that later calls skip the examination of their arguments.
        """
        return function(**arguments, engine=_RecipeOnly(self))

    def _new_recipe(
        self, prepare: Prepare, arguments: dict[str, Any], stream: Callable[[], int], form: Form, sizes: Sizes
    ) -> tuple[Recipe, Formulas]:
        key = prepare, form, tuple(map(len, sizes))
        formulas = self._formulas.get(key) or self._formulas.add(key, Formulas())
        recipe = formulas.recipe(sizes) or formulas.learn(sizes, partial(self._run_body, prepare, arguments, stream))
        return recipe, formulas

    def _run_body(self, prepare: Prepare, arguments: dict[str, Any], stream: Callable[[], int], sizes: Sizes) -> Recipe:
        viewed = Viewed(arguments, sizes, stream)
        launcher = self._launcher(viewed.device)
        call = Call(
            Arch.parse(launcher.arch), launcher.sm_count, viewed.count, self._program, self._plans, self._pinned
        )
        returned = prepare(call, **viewed.arguments)
        written = call.written.union(*(step.written for step in call.steps))
        overlaps = Overlaps.of(viewed.views, written, call.in_place)
        return Recipe.of(launcher, viewed.library, viewed.device, call.steps, call.allocated, returned, overlaps)


class _RecipeOnly(Dispatcher):
    """Takes an engine's place in one call, which then returns its recipe instead of running it."""

    def __init__(self, engine: Dispatcher) -> None:
        self._engine = engine

    def dispatch(self, prepare: Prepare, arguments: dict[str, Any], stream: Any) -> tuple[Recipe, Formulas]:
        form, sizes, _, _ = split(arguments)
        return self._engine._new_recipe(prepare, arguments, require_stream, form, sizes)


class Kernel:
    """One spec's kernel. Call it like the op's function; arguments that need another kernel are refused."""

    def __init__(
        self,
        spec: Spec,
        launcher: Callable[[int], Launcher],
        program: Callable[[Spec, Arch], Program],
        plans: TunedPlans,
    ) -> None:
        self.spec = spec
        self._function = op_of(spec).function
        self._runner = Dispatcher(launcher, program, plans, spec)
        self._binder = Dispatcher(launcher, program, plans, spec, bind=True)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **_without_engine(options), engine=self._runner)

    def bind(self, *arguments: Any, **options: Any) -> Launch:
        """Checks and packs the arguments once, and returns a `Launch` that runs the call. It keeps the arrays alive."""
        return self._function(*arguments, **_without_engine(options), engine=self._binder)


def _without_engine(options: dict[str, Any]) -> dict[str, Any]:
    if options.pop("engine", None) is not None:
        raise InputError("engine= cannot be given to a kernel, which belongs to the engine that made it")
    return options
