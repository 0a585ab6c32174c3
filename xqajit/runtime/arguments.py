"""Splits a call's arguments into what decides its recipe and what changes from call to call."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from xqajit.errors import InputError
from xqajit.runtime.formula import Sizes
from xqajit.runtime.libraries import HOST, LIBRARY_OF, Library, require_stream
from xqajit.runtime.streams import stream_handle
from xqajit.runtime.view import View, not_an_array


class ArrayGroup:
    """The base of a dataclass that is one argument, and whose fields are arrays or plain values."""

    def members(self) -> dict[str, Any]:
        return vars(self)

    def with_members(self, **members: Any) -> Self:
        return type(self)(**members)


Form = tuple[Any, ...]  # the arguments' names, types and alignment, and the values of all but arrays and integers

_INTEGERS = frozenset([int, np.int32, np.int64, np.uint32, np.uint64])
_FLOATS = (float, np.floating)
_SEQUENCES = (list, tuple)
_GROUPS = (*_SEQUENCES, ArrayGroup)


def launch_stream(values: Iterable[Any], stream: Any) -> int:
    """Returns the stream that was given, or the current one of the first array, before any recipe is known."""
    if stream is not None:
        return stream_handle(stream)
    leaves = (item for value in values for item in (value if isinstance(value, _SEQUENCES) else [value]))
    for first in leaves:
        if library := LIBRARY_OF[type(first)]:
            *_, (_, device, _) = library.inspect(first, require_stream)
            return library.current_stream(library.ordinal("the first array", device))()
    return require_stream()


def split(
    arguments: Mapping[str, Any], stream: Callable[[], int] = require_stream
) -> tuple[Form, Sizes, list[Any], list[int]]:
    """Returns the call's form and sizes, which decide its recipe, and its arrays and their addresses.

    This runs on every unbound call.
    """
    form: list[Any] = []
    sizes: list[tuple[int, ...]] = []
    arrays: list[Any] = []
    addresses: list[int] = []
    for name, value in arguments.items():
        if value is None:
            form.append(name)  # the default may be something else
            continue
        kind = type(value)
        library = LIBRARY_OF[kind]
        if library:
            try:
                address, shape, strides, traits = library.inspect(value, stream)
            except (RuntimeError, BufferError) as error:  # a sparse tensor, say
                raise InputError(f"argument {name} is not a plain strided array: {error}") from error
            form += name, kind, traits, address & 15 if address else None  # a lazy zero has no memory
            sizes += shape, strides
            arrays.append(value)
            addresses.append(address)
        elif kind in _INTEGERS:
            form += name, kind
            sizes.append((int(value),))
        elif isinstance(value, _GROUPS):
            members: Any = value.members() if isinstance(value, ArrayGroup) else dict(enumerate(value))
            inner_form, inner_sizes, inner_arrays, inner_addresses = split(members, stream)
            form += name, len(members), inner_form
            sizes += inner_sizes
            arrays += inner_arrays
            addresses += inner_addresses
        elif isinstance(value, _FLOATS) and not value:
            form += name, kind, str(value)  # -0.0 equals 0.0, yet a variant can tell them apart
        else:
            form += name, kind, value  # the type too, since 1.0 and True are equal
    return tuple(form), tuple(sizes), arrays, addresses


class Viewed:
    """The same arguments with views in place of arrays, numbered in the order of `split`.

    Shapes, strides and integers are taken from `sizes`, which are those of `split`, with counts in some places.
    """

    def __init__(self, arguments: Mapping[str, Any], sizes: Sizes, stream: Callable[[], int] = require_stream) -> None:
        self._sizes, self._stream = iter(sizes), stream
        self._devices: dict[str, int] = {}
        self._libraries: list[Library] = []
        self.views: list[View] = []
        self.arguments = {name: self._view(name, value) for name, value in arguments.items()}
        if not self._devices:
            raise not_an_array(*next(iter(arguments.items())))
        (first, self.device), *others = self._devices.items()
        for name, device in others:
            if device != self.device:
                raise InputError(
                    f"{first} is on {_place(self.device)} and {name} on {_place(device)}; move one of them"
                )
        self.library, self.count = self._libraries[0], len(self._libraries)

    def _view(self, name: str, value: Any) -> Any:
        if isinstance(value, _SEQUENCES):
            return tuple(self._view(f"{name}[{index}]", item) for index, item in enumerate(value))
        if isinstance(value, ArrayGroup):
            return value.with_members(
                **{key: self._view(f"{name}.{key}", item) for key, item in value.members().items()}
            )
        if type(value) in _INTEGERS:
            return next(self._sizes)[0]
        library = LIBRARY_OF[type(value)]
        if not library:
            return value
        address, _, _, traits = library.inspect(value, self._stream)
        shape, strides = next(self._sizes), next(self._sizes)
        view, self._devices[name] = library.view(name, len(self._libraries), address, shape, strides, traits)
        self._libraries.append(library)
        self.views.append(view)
        return view


def _place(device: int) -> str:
    return "the host" if device == HOST else f"GPU {device}"
