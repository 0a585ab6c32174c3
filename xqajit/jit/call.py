"""The record that an op's body writes: which kernels, on which grids, with which arguments."""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

from xqajit.errors import InputError
from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan, kernels_of, op_of
from xqajit.jit.spec import Spec
from xqajit.jit.threads import side_by_side
from xqajit.jit.tuned import AnySpec, TunedPlans
from xqajit.memory import TensorMap
from xqajit.runtime.formula import Lazy
from xqajit.runtime.params import Block
from xqajit.runtime.record import COUNTERS_VIEW, NULL, Program, Step, scratch_view
from xqajit.runtime.view import View, dense_strides

_GRID_LIMITS = (2**31 - 1, 65535, 65535)


class Call:
    """The first argument of an `op_function`'s body."""

    counters = COUNTERS_VIEW

    def __init__(
        self,
        arch: Arch,
        sm_count: int,
        given: int,
        program: Callable[[Spec, Arch], Program],
        plans: TunedPlans,
        pinned: Spec | None,
    ) -> None:
        self.arch, self.sm_count = arch, sm_count
        self.allocated: list[View] = []
        self.steps: list[Step] = []
        self.written: set[int] = set()
        self.in_place: set[tuple[int, int]] = set()
        self._given, self._program, self._plans = given, program, plans
        self.pinned = pinned

    def stand_in(self, wanted: AnySpec) -> AnySpec:
        """Returns `wanted`, or the spec of the `Kernel` that was called, if that serves these arguments."""
        pinned = self.pinned
        if pinned is None or type(pinned) is not type(wanted):
            return wanted
        for name in pinned.differences(wanted):
            built, needed = getattr(pinned, name), getattr(wanted, name)
            raise InputError(f"this kernel was built for {name}={built!r}, but the arguments need {name}={needed!r}")
        return cast(AnySpec, pinned)

    def plan(self, spec: Spec) -> Plan:
        return op_of(spec).plan(self._plans.apply(spec, self.arch), self.arch)

    def program(self, spec: Spec) -> Program:
        """Builds or fetches the kernel now."""
        return self._program(spec, self.arch)

    def build_all(self, spec: Spec) -> None:
        """Builds or fetches every kernel that the spec stands for, so that no later batch waits for one."""
        side_by_side(self.program, kernels_of(spec, self.arch))

    def allow_in_place(self, out: View, *inputs: View) -> None:
        """Allows `out` to lie on one of these inputs, row on row.

        Otherwise a written array may overlap no other argument.
        """
        self.in_place.update((out.address_index, view.address_index) for view in inputs)

    def will_write(self, view: View) -> None:
        """Declares an array that no launch of this call writes, but a later step of the same op does."""
        self.written.add(view.address_index)

    def empty(self, name: str, shape: Sequence[int], dtype: str) -> View:
        """Returns a dense array that each call allocates, of the first argument's kind."""
        self.allocated.append(View(name, self._given + len(self.allocated), tuple(shape), dense_strides(shape), dtype))
        return self.allocated[-1]

    def scratch(self, size: int) -> View:
        """Returns bytes that a launch writes before it reads them, or only reads as the launch before it left them.

        A launch that has them may also use `counters`.
        """
        return scratch_view(size)

    def launch(
        self,
        spec: Spec,
        grid: int | Sequence[int],
        blocks: Iterable[Block | None],
        writes: Iterable[View | None],
        tensor_maps: Sequence[tuple[View, TensorMap]] = (),
    ) -> None:
        """Records a launch.

        `blocks` has one of each that the plan's struct has; a None is left out. An empty grid is skipped.
        """
        self.launch_exactly(self.stand_in(spec), grid, blocks, writes, tensor_maps)

    def launch_exactly(
        self,
        spec: Spec,
        grid: int | Sequence[int],
        blocks: Iterable[Block | None],
        writes: Iterable[View | None],
        tensor_maps: Sequence[tuple[View, TensorMap]] = (),
    ) -> None:
        """Records a launch of exactly this spec, as a companion kernel needs, even where a `Kernel` pins another."""
        x, y, z = (*([grid] if isinstance(grid, int) else grid), 1, 1)[:3]
        if not x * y * z:
            return
        if any(size > limit for size, limit in zip((x, y, z), _GRID_LIMITS, strict=True)):
            raise InputError(f"the arrays need a grid of {(x, y, z)} blocks, beyond CUDA's limit of {_GRID_LIMITS}")
        params = self.plan(spec).params
        pointers, scalars = params.pack(blocks)
        for _, tensor_map in tensor_maps:
            tensor_map.check()
        views = {id(view): view for view in [*pointers, *(view for view, _ in tensor_maps)] if view}
        self.steps.append(
            Step(
                scalars=scalars,
                program=self.program(spec),
                grid=(x, y, z),
                pointer_block=params.pointer_block,
                pointer_indices=tuple(NULL if view is None else view.address_index for view in pointers),
                tensor_maps=tuple((view.address_index, tensor_map) for view, tensor_map in tensor_maps),
                list_views=Lazy(tuple(views.values())),
                written=frozenset(view.address_index for view in writes if view),
            )
        )
