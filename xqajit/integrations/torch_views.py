"""Makes torch.compile write views of one pool in their own place. Its compiler's private names are used only here.

| What torch does | Here, on a tested release | On another |
|---|---|---|
| It merges inputs whose spans cross, at the first call's offsets. | Inputs are compared by bytes. | Refused |
| It adds an input's own offset to the start of a slice of it. | Such a slice is told by its strides. | Refused |
| Inductor copies all but one of a storage's written inputs. | Each is written in place. | Right, with the copy |
| Inductor misplaces a view of a part of a tensor that was given a type of another width. | Refused | Refused |
| Other backends keep the first call's offset for a view of an input. | A new offset compiles anew. | The same |
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import combinations
from types import SimpleNamespace
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import get_current_node
from torch._guards import TracingContext
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from xqajit.errors import InputError

TrackedFake = Any  # an input's fake tensor and its source
TESTED_RELEASES = ("2.13", "2.14")
_WAY_OUT = "pass the whole pool, and take the views inside the compiled function"
# For each graph that is being compiled with an op that writes, the storages that those ops write.
_written_storages: WeakKeyDictionary[TracingContext, set[int]] = WeakKeyDictionary()


def is_tested_release() -> bool:
    return ".".join(torch.__version__.split(".")[:2]) in TESTED_RELEASES


def note_traced_op(written: Sequence[Tensor]) -> None:
    """Called whenever one of our ops is traced. Graphs without an op that writes compile as they would without us."""
    context = TracingContext.try_get()
    if written:
        _keep_dynamic_offsets()
    if context is None or not (written or context in _written_storages):
        return
    _written_storages.setdefault(context, set()).update(map(_storage_of, written))
    inputs = _inputs_of(context)
    viewed = [each for view in written for each in _inputs_behind(view, inputs)]
    for view in written:
        _refuse_view_of_retyped_part(view)
    if is_tested_release():
        _compare_inputs_by_bytes()
        _slice_only_at_offset_zero()
        _write_each_input_in_place()
    else:
        _refuse_crossing_inputs([each.fake for each in inputs], _written_storages[context])
        if any(_known(each.fake.storage_offset()) for each in viewed):
            _refuse("an op writes a view of an input that is itself a view")
    for each in viewed:
        _guard_offset(each)


def _inputs_of(context: TracingContext) -> list[TrackedFake]:
    """Returns the tensors that the function has used so far, each once."""
    shape_env = context.fake_mode and context.fake_mode.shape_env
    tracked = [each for each in (shape_env and shape_env.tracked_fakes) or () if isinstance(each.fake, Tensor)]
    given = [each for each in tracked if getattr(each.source, "member", None) != "_base"]  # a view's is tracked too
    return list({id(each.fake): each for each in given if each.fake.layout == torch.strided}.values())


def _inputs_behind(tensor: Tensor, inputs: list[TrackedFake]) -> list[TrackedFake]:
    """Returns the inputs that a tensor may be a view of, if it is no input itself."""
    sharing = [each for each in inputs if _storage_of(each.fake) == _storage_of(tensor)]
    return [] if any(each.fake is tensor for each in sharing) else sharing


def _is_compiling_our_writes() -> bool:
    context = TracingContext.try_get()
    return context is not None and context in _written_storages


def _storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _known(size: int | torch.SymInt) -> int:
    """Returns a symbolic number's value in the traced call, without adding a guard."""
    return size if isinstance(size, int) else int(size.node.hint)


def _layout_of(tensor: Tensor) -> np.ndarray:
    """Returns an array that lies as the tensor does, and must never be read."""
    width = tensor.itemsize
    layout = {
        "data": (1 + _known(tensor.storage_offset()) * width, True),
        "shape": tuple(map(_known, tensor.shape)),
        "strides": tuple(_known(stride) * width for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"typestr": f"V{width}", "version": 3}))


def _any_pair(meet: Callable[[np.ndarray, np.ndarray], bool], tensors: Iterable[Tensor]) -> bool:
    return any(meet(*pair) for pair in combinations(map(_layout_of, tensors), 2))


def _refuse_crossing_inputs(inputs: list[Tensor], storages: set[int]) -> None:
    for storage in storages:
        if _any_pair(np.may_share_memory, [x for x in inputs if _storage_of(x) == storage]):
            _refuse("two inputs interleave in memory that an op writes")


def _refuse_view_of_retyped_part(view: Tensor) -> None:
    """`Tensor.view(dtype)` starts a new base, and Inductor takes one of another width to be dense and at offset 0."""
    base, op = view._base, get_current_node()  # type: ignore[no-untyped-call]
    if base is None or op is None or (statically_known_true(base.storage_offset() == 0) and base.is_contiguous()):
        return
    made_base = [node for node in op.graph.nodes if node.meta.get("example_value") is base]
    sources = [each.meta.get("example_value") for node in made_base for each in node.all_input_nodes]
    if any(
        isinstance(x, Tensor) and _storage_of(x) == _storage_of(base) and x.itemsize != base.itemsize for x in sources
    ):
        raise InputError(
            f"an op writes a view of a part of a tensor that the compiled function views as {view.dtype}, for which "
            "torch would compile the wrong offset; give the pool that type outside the compiled function"
        )


def _refuse(case: str) -> NoReturn:
    raise InputError(
        f"{case}, for which torch {torch.__version__} may compile the wrong offset; {_WAY_OUT}, "
        f"or use torch {' or '.join(TESTED_RELEASES)}"
    )


def _guard_offset(viewed: TrackedFake) -> None:
    """Inductor counts a view's offset from its input's address, and the eager backend takes the view anew."""
    if torch.compiler.is_exporting() or not isinstance(viewed.fake.storage_offset(), int):
        return
    if getattr(InstructionTranslator.current_tx().output.compiler_fn, "__name__", None) not in ("inductor", "eager"):
        offset = TensorPropertySource(viewed.source, TensorProperty.STORAGE_OFFSET)
        install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))


@cache
def _compare_inputs_by_bytes() -> None:
    """Inputs that share no byte need no base, however they interleave."""
    from torch._functorch._aot_autograd import runtime_wrappers

    by_spans = runtime_wrappers.compute_overlapping_inputs

    def overlapping_inputs(config: Any, inputs: Sequence[Any], indices: list[int]) -> set[int]:
        if not _is_compiling_our_writes():
            return by_spans(config, inputs, indices)  # type: ignore[arg-type]
        if _any_pair(np.shares_memory, [inputs[index] for index in indices]):
            raise InputError(
                "two inputs of the compiled function overlap in a tensor that it writes, and torch would keep the "
                f"first call's offsets for them; {_WAY_OUT}"
            )
        return set()

    runtime_wrappers.compute_overlapping_inputs = overlapping_inputs  # type: ignore[assignment]


@cache
def _slice_only_at_offset_zero() -> None:
    """A written view is recorded as a slice where it looks like one, and else by its strides, which is always right."""
    from torch._higher_order_ops import auto_functionalize

    as_slice = auto_functionalize.try_use_slice

    def as_right_slice(base: Tensor, view: Tensor) -> Any:
        has_offset = not statically_known_true(base.storage_offset() == 0)
        return None if has_offset and _is_compiling_our_writes() else as_slice(base, view)

    auto_functionalize.try_use_slice = as_right_slice  # type: ignore[assignment]


@cache
def _write_each_input_in_place() -> None:
    """No written input overlaps another by now, so each counts as a storage of its own, with its views."""
    from torch._inductor.fx_passes import reinplace

    storage_of_node = reinplace.get_node_storage

    def holds(node: Node, storage: int) -> bool:
        values = tree_leaves(node.meta.get("val"))
        return any(isinstance(x, Tensor) and torch._C._has_storage(x) and _storage_of(x) == storage for x in values)

    def storage_or_input(node: Node) -> Any:
        storage = storage_of_node(node)
        if storage is None or not _is_compiling_our_writes():
            return storage
        while viewed := next((each for each in node.all_input_nodes if holds(each, storage)), None):
            node = viewed
        return node if node.op == "placeholder" else storage

    reinplace.get_node_storage = storage_or_input


@cache
def _keep_dynamic_offsets() -> None:
    """Inductor has no rule for an offset that depends on a dynamic size, and would write `caches[1]` at `caches[0]`."""
    from torch._inductor.lowering import register_lowering  # slow to import
    from torch._inductor.virtualized import V

    @register_lowering(torch.ops.aten.sym_storage_offset.default, type_promotion_kind=None)
    def traced_offset(_view: Any) -> Any:
        offset = V.graph.current_node.meta["val"]
        return offset.node.expr if isinstance(offset, torch.SymInt) else offset
