"""One launch: its limits, its blocks in shuffled order, and the report of a fault."""

import math
import random
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from xqajit.errors import KernelFault
from xqajit.memory import Buffer, TensorMap

from .architecture import Architecture
from .faults import Fault
from .machine import Machine
from .parser import Program, parse
from .profile import Profile, Traffic
from .scheduler import Scheduler

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024


@lru_cache(maxsize=16)
def _load(ptx: str, shape: tuple[int, int, int]) -> Scheduler:
    program = parse(ptx)
    most = min(program.max_threads, _MAX_THREADS)
    if len(shape) != 3 or not 1 <= math.prod(shape) <= most or program.required_shape not in (None, shape):
        allowed = _describe(program.required_shape) if program.required_shape else f"1 to {most}"
        raise Fault("bad launch", f"{program.name} takes {allowed} threads a block, not {_describe(shape)}")
    if not all(1 <= size <= limit for size, limit in zip(shape, _MAX_BLOCK, strict=True)):
        raise Fault("bad launch", f"the block is {shape}, and must be within (1, 1, 1) and {_MAX_BLOCK}")
    return Scheduler(Machine(program, shape))


def _describe(shape: tuple[int, ...]) -> str:
    return str(shape[0] if shape[1:] == (1, 1) else shape)


def run(
    ptx: str,
    grid: tuple[int, int, int],
    block_shape: tuple[int, int, int],
    shared_bytes: int,
    params: Sequence[bytes | TensorMap],
    buffers: Sequence[Buffer],
    source: str,
    place_of: Callable[[int], str] | None,
    dependent: bool,
    tcgen05_fences: bool,
    architecture: Architecture,
    sm_count: int,
    seed: int,
    profile: Profile | None,
) -> None:
    """Runs one launch. It is not reentrant, since launches of one kernel share its registers."""
    try:
        scheduler = _load(ptx, block_shape)
    except Fault as fault:
        raise KernelFault(str(fault)) from None
    machine = scheduler.machine
    traffic = Traffic() if profile else None
    block = None
    try:
        _check_limits(machine, architecture, grid, shared_bytes)
        machine.dependency.start_launch(dependent)
        machine.needs_tcgen05_fences = tcgen05_fences
        machine.start_launch(grid, shared_bytes, params, buffers, sm_count, traffic)
        scheduler.reset_opcode_counts()
        order = list(range(math.prod(grid)))
        random.Random(seed).shuffle(order)
        bytes_read = [0] * len(order)
        with np.errstate(all="ignore"):
            for number in order:
                block = (number % grid[0], number // grid[0] % grid[1], number // (grid[0] * grid[1]))
                scheduler.run_block(block)
                if traffic:
                    bytes_read[number], traffic.bytes_read = traffic.bytes_read, 0
    except Fault as fault:
        raise KernelFault(_report(fault, machine.program, block, source, place_of)) from None
    finally:
        machine.end_launch()
    if profile and traffic:
        profile.add(
            Profile(1, scheduler.take_opcode_counts(), bytes_read, traffic.bytes_written, traffic.bank_conflicts)
        )


def _check_limits(machine: Machine, architecture: Architecture, grid: tuple[int, int, int], shared_bytes: int) -> None:
    if not architecture.runs(machine.program.target):
        raise Fault("bad launch", f"PTX for {machine.program.target} does not run on {architecture.name}")
    if len(grid) != 3 or not all(1 <= size <= limit for size, limit in zip(grid, _MAX_GRID, strict=True)):
        raise Fault("bad launch", f"the grid is {grid}, and must be within (1, 1, 1) and {_MAX_GRID}")
    if not 0 <= shared_bytes <= architecture.shared_limit - machine.static_shared_bytes:
        detail = (
            f"{shared_bytes} dynamic and {machine.static_shared_bytes} static bytes of shared memory, "
            f"where {architecture.name} allows {architecture.shared_limit} a block"
        )
        raise Fault("bad launch", detail)


def _report(
    fault: Fault,
    program: Program,
    block: tuple[int, int, int] | None,
    source: str,
    place_of: Callable[[int], str] | None,
) -> str:
    place = f"  in {program.name}"
    if block is not None:
        place += f", block {block}"
    if fault.thread is not None:
        place += f", thread {fault.thread}"
    report = [str(fault), place]
    if fault.pc is not None:
        report.append(f"  PTX: {program.statements[fault.pc]}")
        text = dict(enumerate(source.split("\n"), start=1))
        for depth, line in enumerate(line for line in program.source_lines(fault.pc) if line):
            quoted = f"  {'inlined at line' if depth else 'line'} {line}: {text.get(line, '').strip()}".rstrip(": ")
            report.append(f"{quoted}  ({place_of(line)})" if place_of else quoted)
    return "\n".join(report)
