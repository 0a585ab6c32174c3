"""A layer's call of an op. What the layer or the step fixes is examined once, and not on every call."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

from torch import Tensor

from xqajit.jit.dispatch import FORMS_KEPT
from xqajit.jit.engine import Engine
from xqajit.jit.formulas import Formulas
from xqajit.jit.recent import Recent
from xqajit.runtime.arguments import split
from xqajit.runtime.recipe import Recipe

Arguments = dict[str, Any]
_address = Tensor.data_ptr
_STEPS_KEPT = 1024  # for every size of a batch of decodes; more would only lengthen the garbage collector's pauses


@cache
def process_engine() -> Engine:
    """Returns the engine that all layers of a server's process share."""
    return Engine()


def joining_parts(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns an MLA op that takes a query's two parts as `q` and `q_rope`, since a `LayerCall` passes only tensors."""
    return lambda q, q_rope=None, **others: function(q if q_rope is None else (q, q_rope), **others)


class StepArguments:
    """The arguments that all layers of a step share, such as its lengths and its page table."""

    def __init__(self, **values: Any) -> None:
        self.form, self.sizes, _, self.addresses = split(values)
        self.values, self.kind = values, _interned(self.form, self.sizes)


@lru_cache(maxsize=_STEPS_KEPT)
def _interned(*signature: Hashable) -> object:
    """Equal signatures give one object, which costs nothing to hash."""
    return object()


@lru_cache(maxsize=64)
def _shared_by_layers(*alike_in: Hashable) -> tuple[Recent[Hashable, Recipe], Recent[Hashable, Formulas]]:
    return Recent(_STEPS_KEPT), Recent(FORMS_KEPT)


NO_STEP = StepArguments()


class _Call:
    """One layer's call of `function`. `describe` turns the layer's own tensors, such as its cache, into arguments.

    Only their addresses are kept: a server frees the cache that it profiles with, and may move weights.
    """

    def __init__(self, engine: Engine, function: Callable[..., Any], describe: Callable[..., Arguments]) -> None:
        self._engine, self._function, self._describe = engine, function, describe
        self._places: list[Any] | None = None

    def _examine(self, own: Sequence[Tensor]) -> None:
        own_form, self._sizes, _, self._addresses = split(self._describe(*own))
        self._alike_in = self._engine, self._function, own_form, self._sizes
        self._recipes, self._formulas = _shared_by_layers(*self._alike_in)

    def _follow(self, own: Sequence[Tensor]) -> None:
        places = [own[0].shape, *map(_address, own)] if own else []
        if places != self._places:
            self._examine(own)
            self._places = places

    def _recipe(
        self, changing: dict[str, Tensor], own: Sequence[Tensor], step: StepArguments
    ) -> tuple[Recipe, list[int]]:
        """Returns the call's recipe, and the addresses of `changing`."""
        form: list[Hashable] = [*changing]
        sizes: list[tuple[int, ...]] = []
        addresses = []
        for tensor in changing.values():  # what `split` reads of any array, less what activations never change
            addresses.append(address := tensor.data_ptr())
            form += tensor.dtype, address & 15
            sizes += tensor.shape, tensor.stride()
        recipe = self._recipes.get(key := (step.kind, *form, *sizes))
        if recipe is None:  # a step's first layer, which a formula spares describing its own tensors again
            all_sizes = *sizes, *self._sizes, *step.sizes
            formulas = self._formulas.get(whole_form := (step.form, *form, *map(len, all_sizes)))
            recipe = formulas.recipe(all_sizes) if formulas else None
            if recipe is None:
                arguments = changing | self._describe(*own) | step.values
                recipe, current = self._engine.recipe_for(self._function, **arguments)
                if current is not formulas:
                    self._formulas.add(whole_form, current)
            self._recipes.add(key, recipe)
        return recipe, addresses

    def _run(self, recipe: Recipe, arrays: list[Any], addresses: list[int], step: StepArguments) -> Any:
        addresses += self._addresses
        addresses += step.addresses
        arrays += [None] * (len(addresses) - len(arrays))  # a recipe only needs those that it returns
        return recipe.run(arrays, addresses, None)


class LayerCall(_Call):
    def __call__(self, changing: dict[str, Tensor], own: Sequence[Tensor] = (), step: StepArguments = NO_STEP) -> Any:
        """`changing` starts with the function's first parameter, and `own` with the cache, if there is one."""
        self._follow(own)
        recipe, addresses = self._recipe(changing, own, step)
        return self._run(recipe, [*changing.values()], addresses, step)


class SlicingCall(_Call):
    """A call whose changing arguments are views of a few tensors, such as q, k and v of one projection.

    Views cost microseconds each, so only a step's first layer makes them. `slices(layout, *wholes)` returns a dict of
    named views for each of the wholes. The result is of use only if the op allocates it.
    """

    def __init__(
        self,
        engine: Engine,
        function: Callable[..., Any],
        describe: Callable[..., Arguments],
        slices: Callable[..., Sequence[dict[str, Tensor]]],
        layout: Hashable,
    ) -> None:
        super().__init__(engine, function, describe)
        self._slices, self._layout = slices, layout

    def _examine(self, own: Sequence[Tensor]) -> None:
        super()._examine(own)
        self._sliced: Recent[Hashable, Any] = _shared_by_layers(*self._alike_in, self._slices, self._layout)[0]

    def __call__(self, wholes: Sequence[Tensor], own: Sequence[Tensor], step: StepArguments) -> Any:
        self._follow(own)
        form: list[Hashable] = [step.kind]
        starts = []
        for whole in wholes:
            starts.append(address := whole.data_ptr())
            form += whole.dtype, address & 15, whole.shape, whole.stride()
        known = self._sliced.get(key := tuple(form))
        if known is None:
            views = self._slices(self._layout, *wholes)
            recipe, _ = self._recipe({name: view for each in views for name, view in each.items()}, own, step)
            places = [(at, view.data_ptr() - starts[at]) for at, each in enumerate(views) for view in each.values()]
            known = self._sliced.add(key, (recipe, places))
        recipe, places = known
        return self._run(recipe, [wholes[0]], [starts[at] + offset for at, offset in places], step)
