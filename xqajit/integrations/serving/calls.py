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


class LayerCall:
    """One layer's call of `function`. `describe` turns the layer's own tensors, such as its cache, into arguments.

    Only their addresses are kept: a server frees the cache that it profiles with, and may move weights.
    """

    def __init__(self, engine: Engine, function: Callable[..., Any], describe: Callable[..., Arguments]) -> None:
        self._engine, self._function, self._describe = engine, function, describe
        self._places: list[Any] | None = None

    def __call__(self, changing: dict[str, Tensor], own: Sequence[Tensor] = (), step: StepArguments = NO_STEP) -> Any:
        """`changing` starts with the function's first parameter, and `own` with the cache, if there is one."""
        places = [own[0].shape, *map(_address, own)] if own else []
        if places != self._places:
            own_form, self._sizes, _, self._addresses = split(self._describe(*own))
            self._recipes, self._formulas = _shared_by_layers(self._engine, self._function, own_form, self._sizes)
            self._places = places
        arrays: list[Any] = [*changing.values()]
        form: list[Hashable] = [*changing]
        sizes: list[tuple[int, ...]] = []
        addresses = []
        for tensor in arrays:  # what `split` reads of any array, less what a layer's activations never change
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
        addresses += self._addresses
        addresses += step.addresses
        arrays += [None] * (len(addresses) - len(arrays))  # a recipe only needs those that it returns
        return recipe.run(arrays, addresses, None)
