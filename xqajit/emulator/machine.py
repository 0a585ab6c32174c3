"""The state that instructions act on, for one program and block size."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from xqajit.memory import Buffer, TensorMap

from .barriers import Barriers
from .clocks import Ordering
from .dependency import AwaitedMemory, Dependency
from .faults import Fault
from .flow import order_statements
from .lanes import WARP, WARPGROUP, Lanes, LaneSets, bits_of, span_bits
from .mbarriers import MBarriers
from .memory.access import Space
from .memory.generic import GenericMemory
from .memory.host import GlobalMemory
from .memory.private import LocalMemory, ParamMemory
from .memory.shared import SHARED_START, SharedMemory
from .parser import Program
from .profile import Traffic
from .queues import Groups, WgmmaQueue
from .registers import RegisterFile
from .tensor_memory import TensorMemory
from .threads import Threads


class Machine:
    """Registers and symbols last, so that decoded instructions do. The rest is new for each launch or block."""

    def __init__(self, program: Program, block_shape: tuple[int, int, int]) -> None:
        self.program = program
        self.thread_count = thread_count = math.prod(block_shape)
        self.size = -(-thread_count // WARP) * WARP
        self.order = order_statements(program)
        self.lane_sets = LaneSets(self.size)
        self.registers = RegisterFile(self.size)
        self.ordering = Ordering(self.size)
        self.dependency = Dependency(program, thread_count)
        self.symbols: dict[str, int] = {}
        self._param_end = self._lay_out("param", 0)
        self._local = LocalMemory(self._lay_out("local", 0), self.size)
        self._dynamic_start = self._lay_out("shared", SHARED_START)
        self.static_shared_bytes = self._dynamic_start - SHARED_START
        self._variables = [each for each in program.variables if each.space in ("global", "const")]
        self._storage = [np.zeros(each.size + each.alignment, np.uint8) for each in self._variables]
        for variable, storage in zip(self._variables, self._storage, strict=True):
            self.symbols[variable.name] = _align(storage.ctypes.data, variable.alignment)
        self.thread_ids = np.arange(self.size)
        self.lane_ids = self.thread_ids % WARP
        self._set_thread_registers(block_shape)
        self.needs_tcgen05_fences = True

    def start_launch(
        self,
        grid: tuple[int, int, int],
        shared_bytes: int,
        params: Sequence[bytes | TensorMap],
        buffers: Sequence[Buffer],
        sm_count: int,
        traffic: Traffic | None,
    ) -> None:
        self.ordering.start_launch()
        self.traffic = traffic
        declared = [each for each in self.program.variables if each.space == "param"]
        self.params = ParamMemory(declared, self.symbols, self._param_end, params)
        self.shared = SharedMemory(self._dynamic_start + shared_bytes, self.ordering, traffic)
        memory = GlobalMemory([*buffers, *self._reset_variables()], self.ordering, traffic)
        self.host = AwaitedMemory(memory, self.dependency)
        self.spaces: dict[str, Space] = {
            "global": self.host,
            "const": memory,
            "shared": self.shared,
            "local": self._local,
            "param": self.params,
        }
        self.spaces["generic"] = GenericMemory(dict(self.spaces))
        for axis, size in zip("xyz", grid, strict=True):
            self.registers.set_special(f"%nctaid.{axis}", size)
        self.registers.set_special("%dynamic_smem_size", shared_bytes)
        self.registers.set_special("%nsmid", sm_count)

    def start_block(self, block: tuple[int, int, int]) -> None:
        self.registers.poison()
        self._local.poison()
        self.shared.shadow.clear()
        self.ordering.start_block()
        self.dependency.start_block()
        self.threads = Threads(span_bits(0, self.thread_count), self.order)
        self.barriers = Barriers(self)
        self.mbarriers = MBarriers(self)
        self.copy_groups = Groups(self.ordering)
        self.wgmma = WgmmaQueue(self.ordering)
        self.register_counts: list[list[int]] = [[] for _ in range(self.size // WARP)]  # each warp's `setmaxnreg`
        vars(self).pop("tensor_memory", None)
        for axis, index in zip("xyz", block, strict=True):
            self.registers.set_special(f"%ctaid.{axis}", index)

    @cached_property
    def tensor_memory(self) -> TensorMemory:
        """Returns the block's tensor memory, which is made when the block first uses it."""
        return TensorMemory(self.ordering, self.needs_tcgen05_fences)

    def end_block(self) -> None:
        if "tensor_memory" in vars(self):
            self.tensor_memory.check_all_freed()
        for warp, counts in enumerate(self.register_counts):
            if counts != self.register_counts[warp - warp % (WARPGROUP // WARP)]:
                raise Fault("divergent warpgroup", "its warps do not set the same register counts", warp * WARP)

    def end_launch(self) -> None:
        """Lets go of the launch's memory, since the machine stays cached."""
        for name in ("spaces", "host", "shared"):
            vars(self).pop(name, None)

    def with_all_members(self, lanes: Lanes, member_masks: np.ndarray) -> int:
        """Returns those of `lanes` whose member mask names no live thread outside `lanes`."""
        absent = member_masks & self.lane_sets[self.threads.live].ballots & ~lanes.ballots
        return bits_of(absent == 0) & lanes.bits

    def check_own_membership(self, lanes: Lanes, member_masks: np.ndarray) -> None:
        strangers = (member_masks >> self.lane_ids & 1 == 0) & lanes.flags
        if strangers.any():
            raise Fault("divergent warp", "the thread is not in its own member mask", int(strangers.argmax()))

    def _lay_out(self, space: str, start: int) -> int:
        """Places a space's variables and returns their end. Dynamic shared arrays all begin there."""
        variables = [each for each in self.program.variables if each.space == space]
        for variable in variables:
            if variable.size:
                self.symbols[variable.name] = _align(start, variable.alignment)
                start = self.symbols[variable.name] + variable.size
        dynamic = [each for each in variables if not each.size]
        start = _align(start, max((each.alignment for each in dynamic), default=1))
        self.symbols.update({each.name: start for each in dynamic})
        return start

    def _reset_variables(self) -> list[Buffer]:
        buffers = []
        for variable, storage in zip(self._variables, self._storage, strict=True):
            address = self.symbols[variable.name]
            storage.fill(0)
            storage[address - storage.ctypes.data :][: len(variable.initial)] = np.frombuffer(
                variable.initial, np.uint8
            )
            buffers.append(Buffer(variable.name, address, (variable.size,), (1,), 1, variable.space == "global"))
        return buffers

    def _set_thread_registers(self, block_shape: tuple[int, int, int]) -> None:
        width, height, depth = block_shape
        own = 1 << self.lane_ids
        values: dict[str, int | np.ndarray] = {
            "%tid.x": self.thread_ids % width,
            "%tid.y": self.thread_ids // width % height,
            "%tid.z": self.thread_ids // (width * height),
            "%ntid.x": width,
            "%ntid.y": height,
            "%ntid.z": depth,
            "%laneid": self.lane_ids,
            "%warpid": self.thread_ids // WARP,
            "%lanemask_eq": own,
            "%lanemask_lt": own - 1,
            "%lanemask_le": 2 * own - 1,
            "%lanemask_ge": -own,
            "%lanemask_gt": -2 * own,
            "WARP_SZ": WARP,
        }
        for name, value in values.items():
            self.registers.set_special(name, value)


def _align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment
