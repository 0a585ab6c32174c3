"""Follows a function's use of torch while it is traced. Only a process that has imported torch imports this."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from xqajit.ops.variant.spellings import FUNCTIONS, METHODS
from xqajit.ops.variant.traced import ALLOWED, Trace, Traced

_OWN_OPS = ("aten::", "approx::tanh")  # The second is attention-gym's. Any other op may mean anything by its name.
_IN_PLACE = re.compile(r".*[^_]_|__(set|setitem|i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|[lr]shift))__")


class _Call(NamedTuple):
    function: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(self[1:]) if isinstance(leaf, Tensor)]

    @property
    def name(self) -> str:
        return self.function.__name__.removesuffix(".default").replace("__rdiv__", "__rtruediv__")

    @property
    def is_in_place(self) -> bool:
        by_option = self.options.get("out") is not None or bool(self.options.get("inplace"))
        return by_option or bool(_IN_PLACE.fullmatch(self.name.partition(".")[0]))

    @property
    def is_lookup(self) -> bool:
        """Tells whether one tensor of indices picks along another's first axis."""
        return self.name == "__getitem__" and isinstance(self.arguments[1], Tensor)


class Captures(TorchFunctionMode):
    """Traces the calls that meet a traced value, and runs all others.

    What those compute from a captured tensor would go stale, so it is traced too, once a traced value meets it.
    """

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace, trace.lift = trace, self._lift
        # Each tensor that the function has made, by its id, with its call; None for one that depends on no capture.
        self._made: dict[int, tuple[Tensor, _Call | None]] = {}

    def __torch_function__(self, function: Any, _types: object, arguments: Any = (), options: Any = None) -> Any:
        call = _Call(function, arguments, options or {})
        if any(isinstance(leaf, Traced) for leaf in tree_leaves(call[1:])):
            return self._traced(call)
        if call.is_in_place and not all(map(self._is_constant, call.tensors)):
            self._trace.refuse(
                f"{call.name} changes a tensor in place, which cannot be traced beside a captured one; "
                "write x = x + y for x += y and torch.where for x[i] = y, or compute that outside the function"
            )
        result = function(*arguments, **call.options)
        for tensor in tree_leaves(result):
            if isinstance(tensor, Tensor):
                self._note(tensor, call)
        return result

    def _note(self, result: Tensor, call: _Call) -> None:
        changing = [tensor for tensor in call.tensors if not self._is_constant(tensor)]
        if len(changing) == 1 and (result is changing[0] or self._is_view(result, changing[0])):
            return
        self._made[id(result)] = result, call if changing else None

    def _is_constant(self, tensor: Tensor) -> bool:
        return id(tensor) in self._made and self._made[id(tensor)][1] is None

    def _is_view(self, result: Tensor, of: Tensor) -> bool:
        """A view of a captured tensor can be captured in its place."""
        return id(of) not in self._made and result.untyped_storage().data_ptr() == of.untyped_storage().data_ptr()

    def _lift(self, tensor: Tensor, key: tuple[object, ...] = ()) -> Traced:
        """Returns `tensor[key]` as the kernel reads or computes it."""
        _, call = self._made.get(id(tensor), (None, None))
        if call:
            is_elementwise = all(each.shape in ((), tensor.shape) for each in call.tensors)
            if not self._spelling(call) or (key and not is_elementwise and not call.is_lookup):
                self._trace.refuse(
                    f"{call.name} of a captured tensor would be computed only once; "
                    "index the tensor first, or compute that outside the function"
                )
            return self._traced(call, key)
        if self._is_constant(tensor) and not tensor.ndim:
            return self._trace.value(tensor.item())
        return self._trace.capture(tensor)[key]

    def _traced(self, call: _Call, key: tuple[object, ...] = ()) -> Traced:
        if call.name == "__getitem__":
            tensor, first = call.arguments
            if call.is_lookup and key:
                axes = first.ndim
                first, key = self._lift(first, key[:axes]), key[axes:]
            return self._lift(tensor, (*(first if isinstance(first, tuple) else [first]), *key))
        if not (spelling := self._spelling(call)):
            self._trace.refuse(f"torch's {call.name} cannot be traced: {ALLOWED}")
        arguments, options = tree_map_only(Tensor, lambda x: self._lift(x, key if x.ndim else ()), call[1:])
        return spelling(*arguments, **options)

    @staticmethod
    def _spelling(call: _Call) -> Callable[..., Traced] | None:
        function, name = call.function, call.name
        operator = getattr(function, "overloadpacket", function)
        if not str(getattr(operator, "_qualified_op_name", "aten::")).startswith(_OWN_OPS):
            return None
        if name.startswith("__"):
            return vars(Traced).get(name)
        return (METHODS if getattr(function, "__qualname__", "").startswith("Tensor") else FUNCTIONS).get(name)
