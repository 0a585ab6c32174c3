"""Runs a user's functions once, on symbolic values that record what is done with them."""

import inspect
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from xqajit.errors import SpecError
from xqajit.ops.variant.graph import INPUTS, MOST_ARGUMENTS, Graph
from xqajit.ops.variant.traced import ALLOWED, Function, Trace, Traced


def trace(score: Function | None, mask: Function | None) -> tuple[Graph, tuple[Any, ...]]:
    """Returns the graph, and the captured tensors, which are its last arguments."""
    fewest, open_ended = 0, False
    for name, function, inputs in ("score", score, INPUTS), ("mask", mask, INPUTS[1:]):
        if function is not None:
            count, takes_more = _parameters(name, function)
            fewest, open_ended = max(fewest, count - len(inputs)), open_ended or takes_more
    if fewest > MOST_ARGUMENTS:
        raise SpecError(f"a variant may have {MOST_ARGUMENTS} variant_args at most, and its functions take {fewest}")
    refusals = []
    for count in range(fewest, (MOST_ARGUMENTS if open_ended else fewest) + 1):  # *args shows its size only when run
        recording, arguments = Trace(count), [f"a{index}" for index in range(count)]
        try:
            with _watching_torch(recording):
                scored = score and _run(recording, "score", score, [*INPUTS, *arguments])
                masked = mask and _run(recording, "mask", mask, [*INPUTS[1:], *arguments])
        except SpecError as error:
            if not isinstance(error.__cause__, IndexError | ValueError | TypeError):
                raise
            refusals.append(error)
        else:
            return recording.finish(len(recording.types), scored or None, masked or None), tuple(
                recording.captured.values()
            )
    raise refusals[0]


def _watching_torch(recording: Trace) -> AbstractContextManager[object]:
    if "torch" not in sys.modules:
        return nullcontext()
    from xqajit.ops.variant.captures import Captures

    return Captures(recording)


def _parameters(name: str, function: Function) -> tuple[int, bool]:
    """Returns the number that must be given, and whether it has *args."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise SpecError(f"{name}={function!r} must be a Python function") from None
    named = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return sum(each.default is each.empty for each in named), any(e.kind is e.VAR_POSITIONAL for e in parameters)


def _run(recording: Trace, name: str, function: Function, words: list[str]) -> str:
    try:
        return recording.word(function(*(Traced(recording, word) for word in words)))
    except Exception as error:
        if reason := recording.refusal or (str(error) if isinstance(error, SpecError) else None):
            raise SpecError(f"the {name} function: {reason}") from None
        call = f"{name}({', '.join(word for word in words if word in INPUTS)}, *variant_args)"
        raise SpecError(
            f"{call} failed with {type(error).__name__}: {error}. Both functions get all variant_args, and {ALLOWED}"
        ) from error
