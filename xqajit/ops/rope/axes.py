"""M-RoPE: which of three position axes turns each pair."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from xqajit.errors import SpecError

AXES = 3  # time, height and width
SECTION_KEYS = ("mrope_section", "mrope_interleaved")


def axes_of(given: Any, scaling: Mapping[str, Any], pairs: int) -> tuple[int, ...] | None:
    """Returns each pair's axis, from `Rope`'s own field or from the keys of Hugging Face's spelling."""
    listed = None if given is None else _integers("axes", given, pairs, AXES - 1)
    section, interleaved = map(scaling.get, SECTION_KEYS)
    if isinstance(interleaved, np.ndarray) or interleaved not in (None, False, True):
        raise SpecError(f"scaling['mrope_interleaved']={interleaved!r} must be True or False")
    if section is None:
        if listed is None and (interleaved or "mrope" in (scaling.get("type"), scaling.get("rope_type"))):
            raise SpecError("scaling asks for M-RoPE, and so needs 'mrope_section'")
        return listed
    spelled = in_turns(section, pairs) if interleaved else in_sections(section, pairs)
    if listed not in (None, spelled):
        raise SpecError("axes differs from what scaling['mrope_section'] says; give one of the two")
    return spelled


def in_sections(section: Any, pairs: int) -> tuple[int, ...]:
    """Lays the axes out in sections: time's pairs, then height's, then width's."""
    counts = _counts(section)
    if sum(counts) != pairs:
        raise SpecError(f"mrope_section={section!r} must add up to rotary_dim/2 = {pairs}")
    return tuple(axis for axis, count in enumerate(counts) for _ in range(count))


def in_turns(section: Any, pairs: int) -> tuple[int, ...]:
    """The axes take turns until height or width has its count. Time has the rest."""
    counts = _counts(section)
    return tuple(pair % AXES if pair // AXES < counts[pair % AXES] else 0 for pair in range(pairs))


def _counts(section: Any) -> tuple[int, ...]:
    return _integers("mrope_section", section, AXES, 2**15)


def _integers(name: str, given: Any, count: int, highest: int) -> tuple[int, ...]:
    values = given.tolist() if isinstance(given, np.ndarray) else given
    listed = isinstance(values, list | tuple) and len(values) == count
    if not listed or not all(
        isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) <= highest for value in values
    ):
        raise SpecError(f"{name}={given!r:.80} must list {count} integers from 0 to {highest}")
    return tuple(map(int, values))
