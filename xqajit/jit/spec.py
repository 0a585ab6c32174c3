"""The base of every op's spec."""

import dataclasses
import json
from collections.abc import Collection, Hashable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from xqajit import dtypes
from xqajit.errors import SpecError


@dataclasses.dataclass(frozen=True)
class Spec:
    """The base class of specs.

    A spec holds all that decides a kernel's code, except the architecture. Making one checks and normalises each
    field.
    """

    op: ClassVar[str]

    def fields(self) -> dict[str, Any]:
        ordered = sorted(dataclasses.fields(self), key=lambda field: field.kw_only is True)
        return {field.name: getattr(self, field.name) for field in ordered}

    def chosen_fields(self) -> dict[str, Any]:
        """Returns the fields that differ from their defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        return {name: value for name, value in self.fields().items() if value != defaults[name]}

    def __str__(self) -> str:
        return " ".join([self.op, *(f"{name}={value}" for name, value in self.chosen_fields().items())])

    def manifest_entry(self) -> str:
        """Returns TOML that makes `xqajit warm` build this spec. TOML has no null, so None is "none"."""
        values = {"op": self.op} | self.chosen_fields()
        lines = [
            f"{name} = {json.dumps('none' if value is None else value, default=str)}" for name, value in values.items()
        ]
        return "\n".join(["[[kernel]]", *lines])

    def differences(self, wanted: Any) -> list[str]:
        """Returns the fields that keep this spec's kernel from serving a call that would by itself choose `wanted`."""
        return [name for name, value in self.fields().items() if value != getattr(wanted, name)]

    def tuning(self) -> dict[str, Any]:
        """Returns the fields that are set and only override the planner."""
        return {}

    def tuning_key(self) -> Hashable:
        """Returns a key that is equal for the specs that one tuned plan serves."""
        return self

    def tuned_by(self, entry: Any) -> Self:
        """Returns this spec with the plan of `entry`, a spec of the same tuning key, unless this one has made its own
        choice.
        """
        return self

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _integer(self, name: str, lowest: int, highest: int, multiple_of: int = 1) -> None:
        value = getattr(self, name)
        whole = isinstance(value, Integral) and not isinstance(value, bool)
        if not whole or not lowest <= value <= highest or value % multiple_of:
            kind = f"a multiple of {multiple_of}" if multiple_of > 1 else "an integer"
            raise SpecError(f"{name}={value!r} must be {kind} from {lowest} to {highest}")
        self._set(name, int(value))

    def _choice(self, name: str, allowed: Collection[str]) -> None:
        value = getattr(self, name)
        if not isinstance(value, str) or value not in allowed:
            raise SpecError(f"{name}={value!r} must be one of {', '.join(allowed)}")
        self._set(name, next(choice for choice in allowed if choice == value))

    def _flag(self, name: str) -> None:
        value = getattr(self, name)
        if not isinstance(value, bool | np.bool_):
            raise SpecError(f"{name}={value!r} must be True or False")
        self._set(name, bool(value))

    def _dtype(self, name: str, allowed: tuple[str, ...], default: str | None = None) -> None:
        value = getattr(self, name)
        self._set(name, dtypes.parse(name, default if value is None else value, allowed))
