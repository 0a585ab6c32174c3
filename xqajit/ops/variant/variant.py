from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from xqajit.errors import SpecError
from xqajit.ops.variant import graph as graphs
from xqajit.ops.variant.kinds import ArgumentType, Kinds, parse_types
from xqajit.ops.variant.traced import Function
from xqajit.ops.variant.tracing import trace
from xqajit.runtime.arguments import ArrayGroup


@dataclass(frozen=True, init=False, repr=False)
class Variant(ArrayGroup):
    """Your own change to attention's logits, or mask, which is compiled into the kernel.

    Args:
        score: `score(logit, b, h, q, k, *variant_args)` gives the new logit. It sees the logit after the scale, the
            cap, ALiBi and `sdpa`'s mask. b is the sequence, h the query head, and q and k are positions.
        mask: `mask(b, h, q, k, *variant_args)` is true for the keys that stay visible.

    Both are traced now. They may use numbers, Python's operators, indexing of `variant_args`, and the common
    elementwise functions of NumPy and torch. The variant holds the torch tensors that they capture, and each call reads
    those anew. Variants with the same arithmetic are equal.
    """

    graph: graphs.Graph = field(compare=False)
    text: str  # as a manifest holds it
    captured: tuple[Any, ...] = field(compare=False)  # the graph's last arguments

    def __init__(self, score: Function | None = None, mask: Function | None = None) -> None:
        self._hold(*trace(score, mask))

    @classmethod
    def from_text(cls, text: str) -> "Variant":
        variant = cls.__new__(cls)
        variant._hold(graphs.parse(text))
        return variant

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Variant.from_text({self.text!r})"

    def members(self) -> dict[str, Any]:
        return {"text": self.text, "captured": self.captured}

    def with_members(self, **members: Any) -> Self:
        variant = copy(self)
        vars(variant).update(members)
        return variant

    def typed(self, given: Sequence[ArgumentType]) -> tuple["Variant", str]:
        """Checks the types of variant_args, and returns a spec's two fields. A spec is kept, so it holds no tensor."""
        if len(given) != (count := self.graph.arguments - len(self.captured)):
            raise SpecError(f"the variant takes {count} variant_args, and was given {len(given)}")
        types = [*given, *map(ArgumentType.of, self.captured)]
        Kinds(self.graph, types)
        return self.with_members(captured=()), " ".join(map(str, types))

    def _hold(self, graph: graphs.Graph, captured: tuple[Any, ...] = ()) -> None:
        Kinds(graph, [*[None] * (graph.arguments - len(captured)), *map(ArgumentType.of, captured)])
        vars(self).update(graph=graph, text=str(graph), captured=captured)


class TypedVariant(NamedTuple):
    """All that a variant decides about the code."""

    graph: graphs.Graph
    types: tuple[ArgumentType, ...]

    @classmethod
    def of(cls, variant: Variant | None, variant_args: str) -> "TypedVariant | None":
        return cls(variant.graph, parse_types(variant_args)) if variant else None


def checked_fields(variant: Any, variant_args: Any) -> tuple[Variant | None, str]:
    """Returns a spec's two fields, in their one spelling."""
    if isinstance(variant, str):
        variant = Variant.from_text(variant)
    if variant is not None and not isinstance(variant, Variant):
        raise SpecError(f"variant={variant!r} must be an xqajit.Variant, or its text")
    if not isinstance(variant_args, str) or len(variant_args) > 1000:
        raise SpecError("variant_args must be the arguments' types in one short string, such as 'float32[2] float'")
    types = parse_types(variant_args)
    if types and not variant:
        raise SpecError("variant_args has no meaning without variant")
    return variant.typed(types) if variant else (None, "")
