"""What the factory needs to know about an op."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xqajit.errors import SpecError
from xqajit.jit.arch import Arch
from xqajit.jit.spec import Spec
from xqajit.runtime.params import Params


@dataclass(frozen=True)
class Plan:
    """How a spec is built for one architecture."""

    template: str
    entry: str  # the kernel's name, as profilers show it
    params: Params
    threads: int
    context: Mapping[str, Any]  # for the template, which also gets `arch`, `entry`, `threads` and `params`
    shared_bytes: int = 0  # dynamic
    choices: Mapping[str, Any] = field(default_factory=dict)  # what was chosen and why, for `xqajit show`


@dataclass(frozen=True)
class Op:
    spec: type[Spec]
    plan: Callable[[Any, Arch], Plan]
    function: Callable[..., Any]
    cases: Callable[[Any], Iterable[Any]]  # a spec's edge cases, as xqajit.ops.cases.Case objects
    companions: Callable[[Any, Arch], Iterable[Spec]] = lambda spec, arch: ()  # what a spec's calls launch besides
    serves: Callable[[Any], bool] = lambda spec: True  # where a field of one spec chooses between functions


OPS: dict[str, Op] = {}  # by their functions' names


def register(op: Op) -> Op:
    OPS[op.function.__name__] = op
    return op


def spec_types() -> dict[str, type[Spec]]:
    """Returns the spec classes by the names that manifests and `--op` use."""
    return {op.spec.op: op.spec for op in OPS.values()}


def kernels_of(spec: Spec, arch: Arch) -> list[Spec]:
    """Returns the specs of every kernel that this spec's calls launch, its own first."""
    return [spec, *op_of(spec).companions(spec, arch)]


def op_of(spec: object) -> Op:
    if not isinstance(spec, Spec):
        raise SpecError(f"spec={spec!r} must be a spec, such as xqajit.DecodeSpec")
    return next(op for op in OPS.values() if op.spec.op == spec.op and op.serves(spec))
