"""A call's variant_args, checked, as the kernel takes them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xqajit.errors import InputError, SpecError
from xqajit.ops import checks
from xqajit.ops.variant.graph import MOST_AXES
from xqajit.ops.variant.kinds import ARRAY_TYPES, ArgumentType
from xqajit.ops.variant.variant import TypedVariant, Variant
from xqajit.runtime.params import Block, Strides, member
from xqajit.runtime.view import View, array


class VariantArguments(Block):
    """Each argument has a place in all of them, and uses those of its type."""

    variant_arrays: Sequence[View | None] = member("const u8*", "variant_arguments")
    variant_sizes: Sequence[int] = member("int", "variant_axes")
    variant_strides: Strides = member("i64", "variant_axes")  # in bytes
    variant_integers: Sequence[int] = member("int", "variant_arguments")
    variant_floats: Sequence[float] = member("float", "variant_arguments")


def block_sizes(variant: TypedVariant | None) -> dict[str, int]:
    count = len(variant.types) if variant else 0
    return {"variant_arguments": count, "variant_axes": MOST_AXES * count}


class Bound(NamedTuple):
    variant: Variant | None = None
    types: str = ""  # as the spec has them
    block: VariantArguments | None = None


def bind(variant: object, values: object) -> Bound:
    values = () if values is None else values
    if not isinstance(values, tuple):
        raise InputError(f"variant_args={values!r} must be a tuple of numbers and arrays, such as (table,)")
    if variant is None and values:
        raise InputError("variant_args has no meaning without variant")
    if variant is None:
        return Bound()
    if not isinstance(variant, Variant):
        raise InputError(f"variant={variant!r} must be an xqajit.Variant")
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    types = [_type_of(f"variant_args[{index}]", value) for index, value in enumerate(values)]
    try:
        fields = variant.typed(types)
    except SpecError as error:
        raise InputError(f"variant_args does not suit the variant: {error}") from None
    for tensor in variant.captured:
        _type_of(tensor.name, tensor)
    values += variant.captured
    views = [value if isinstance(value, View) else None for value in values]
    block = VariantArguments(
        variant_arrays=views,
        variant_sizes=[size for view in views for size in _padded(view.shape if view else ())],
        variant_strides=[stride for view in views for stride in _padded(view.byte_strides if view else ())],
        variant_integers=[value if isinstance(value, int) else 0 for value in values],
        variant_floats=[value if isinstance(value, float) else 0 for value in values],
    )
    return Bound(*fields, block if values else None)


def _padded(numbers: Sequence[int]) -> list[int]:
    return [*numbers, *[0] * (MOST_AXES - len(numbers))]


def _type_of(name: str, value: Any) -> ArgumentType:
    if isinstance(value, bool):
        return ArgumentType("bool")
    if isinstance(value, int):
        checks.integer(name, value, -checks.INT_MAX - 1)
        return ArgumentType("int")
    if isinstance(value, float):
        checks.real(name, value if np.isfinite(value) else 0.0)
        return ArgumentType("float")
    view = array(name, value, ARRAY_TYPES, any_strides=True)
    if view.ndim > MOST_AXES or max(view.shape, default=0) > checks.INT_MAX:
        raise InputError(f"{name} has shape {list(view.shape)}; the limit is {MOST_AXES} axes of {checks.INT_MAX}")
    return ArgumentType.of(view)
