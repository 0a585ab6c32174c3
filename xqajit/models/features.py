"""The features that change an attention kernel's code, and their combinations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from xqajit.errors import SpecError
from xqajit.jit.spec import Spec

Change = dict[str, Any]  # to a spec's fields

FEATURES: dict[str, Change] = {
    "fused_append": {"fused_append": True},
    "draft_mask": {"draft_mask": True},
    "skip_softmax": {"skip_softmax": True},
    "batch_invariant": {"batch_invariant": True},
    "prefixes": {"prefixes": True},
    "fp8_output": {"out_dtype": "float8_e4m3"},
}


def combinations(plain: Spec, options: Sequence[Sequence[Change]]) -> Iterator[Any]:
    """Yields `plain` with at most one change from each option, where that spec exists.

    A change that is impossible alone is an error.
    """
    for chosen in product(*([{}, *option] for option in reversed(options))):
        changes = [change for change in chosen if change]
        try:
            yield replace(plain, **{name: value for change in changes for name, value in change.items()})
        except SpecError:
            if len(changes) == 1:
                raise
