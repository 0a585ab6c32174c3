"""Turns an op's typed body into its public function."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypedDict

from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.dispatch import Dispatcher
from xqajit.jit.engine import Engine, default_engine

Parameters = ParamSpec("Parameters")

# A NumPy, CuPy, PyTorch or DLPack array. It is not Any, so that mypy lets none reach a block unchecked.
Array: TypeAlias = object


class Launching(TypedDict, total=False):
    """The keywords that every function takes, and that no body sees."""

    stream: Any
    engine: Engine | None


_LAUNCHING = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
    for name, annotation in Launching.__annotations__.items()
]


def op_function(body: Callable[Concatenate[Call, Parameters], object]) -> Callable[Parameters, Any]:
    """Turns an op's body into its public function.

    The body is `def op(call, ..., **_: Unpack[Launching])`. It gets views for arrays, records its launches in `call`,
    and returns the result's views. It runs for few calls, so it may have no other effect, and its sizes and integers
    may be the counts of xqajit.runtime.counts.
    """
    _, *own, _ = inspect.signature(body).parameters.values()
    signature = inspect.Signature([*own, *_LAUNCHING], return_annotation=Any)
    positional_names = [each.name for each in own if each.kind is each.POSITIONAL_OR_KEYWORD]
    first = positional_names[0]

    def require_match(*positional: Any, **keywords: Any) -> None:
        try:
            signature.bind(*positional, **keywords)
        except TypeError as error:
            raise TypeError(f"{body.__name__}(): {error}") from None

    def prepare(call: Call, /, **arguments: Any) -> Any:
        require_match(**arguments)
        return body(call, **arguments)  # type: ignore[call-arg]

    @wraps(body)
    def function(*positional: Any, stream: Any = None, engine: Any = None, **keywords: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and torch.compiler.is_dynamo_compiling():  # it would trace the checks, the compiler and the launch
            return torch.compiler.disable(function)(*positional, stream=stream, engine=engine, **keywords)
        # The first parameter decides the result's library, so it leads whatever the keywords' order.
        arguments = dict(zip(positional_names, positional, strict=False)) if positional else {first: None}
        arguments.update(keywords)
        if len(arguments) != len(positional) + len(keywords):
            require_match(*positional, **keywords)
        if engine is None:
            engine = default_engine()
        elif not isinstance(engine, Dispatcher):
            raise InputError(f"engine={engine!r} must be an xqajit.Engine")
        return engine.dispatch(prepare, arguments, stream)

    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()} | {"return": Any}
    return function
