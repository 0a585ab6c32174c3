"""Loads, stores, fences and cache hints."""

import numpy as np

from ..clocks import BLOCK, DEVICE, PROXY
from ..faults import Unsupported
from ..lanes import Lanes
from ..memory.access import Access
from ..memory.generic import WINDOWS
from ..numbers import TYPES
from .operation import Operation, Step, elements, models, no_effect

SCOPES = {"cta": BLOCK, "cluster": BLOCK, "gpu": DEVICE, "sys": DEVICE}
PREFETCH_SIZES = ("L2::64B", "L2::128B", "L2::256B")
_PRIORITIES = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")


def take_cache_policy(op: Operation) -> int:
    """Consumes a cache-policy modifier, and returns how many operands it adds."""
    return 1 if op.take("L2::cache_hint") else 0


def _take_access(op: Operation, ordering: str) -> Access:
    """Cache operators and priorities change speed only. In particular, `.cg` orders nothing."""
    op.take(*(("ca", "cg", "cs", "lu", "cv") if ordering == "acquire" else ("wb", "cg", "cs", "wt")))
    op.take(*PREFETCH_SIZES)
    for level in ("L1", "L2"):
        op.take(*(f"{level}::{priority}" for priority in _PRIORITIES))
    semantics = op.take("weak", "volatile", "relaxed", ordering)
    if semantics == "volatile":
        return Access(DEVICE, volatile=True)
    if semantics in ("", "weak"):
        return Access(non_coherent=ordering == "acquire" and bool(op.take("nc")))
    return Access(SCOPES[op.require(*SCOPES)], acquires=semantics == "acquire", releases=semantics == "release")


def _take_shape(op: Operation, registers: str) -> tuple[str, int]:
    """Returns the element type, as an integer type where it has one, and the width of the whole access."""
    name, count = op.type(), int(op.take("v2", "v4")[1:] or 1)
    width = count * TYPES[name].itemsize
    if width > 16 or count != len(elements(registers)):
        raise Unsupported(f"{op.statement.opcode} of {registers}")
    return name, width


@models("ld", "ldu")
def load(op: Operation) -> Step:
    machine, space, access = op.machine, op.take_space(*WINDOWS), _take_access(op, "acquire")
    destination, address = op.operands(2 + take_cache_policy(op))[:2]
    name, width = _take_shape(op, destination)
    dtype, targets, addresses = TYPES[name], op.targets(destination, name), op.addresses(address, space)

    def step(lanes: Lanes) -> None:
        values = machine.spaces[space].load(addresses(lanes), width, lanes.index, access).view(dtype)
        for at, target in enumerate(targets):
            target[lanes.select] = values[:, at]

    base, offset = op.split_address(address)
    if space != "param" or base not in machine.symbols:
        return step
    start = machine.symbols[base] + offset
    if start % width or not 0 <= start <= machine.params.end - width:
        return step

    def broadcast(lanes: Lanes) -> None:
        for target, value in zip(targets, machine.params.bytes[start : start + width].view(dtype), strict=True):
            target[lanes.select] = value

    return broadcast


@models("st")
def store(op: Operation) -> Step:
    machine, space, access = op.machine, op.take_space("global", "shared", "local"), _take_access(op, "release")
    address, origin = op.operands(2 + take_cache_policy(op))[:2]
    name, _ = _take_shape(op, origin)
    dtype, sources, addresses = TYPES[name], op.sources(origin, name), op.addresses(address, space)

    def step(lanes: Lanes) -> None:
        values = np.empty((len(lanes.index), len(sources)), dtype)
        for at, source in enumerate(sources):
            values[:, at] = source[lanes.select]
        machine.spaces[space].store(addresses(lanes), values.view(np.uint8), lanes.index, access)
        machine.threads.note_progress()

    return step


@models("fence", "membar")
def fence(op: Operation) -> Step:
    ordering = op.machine.ordering
    if op.name == "membar":
        semantics, scope = "sc", BLOCK if op.require("cta", "gl", "sys") == "cta" else DEVICE
    else:
        semantics, scope = op.take("sc", "acq_rel", "acquire", "release"), SCOPES[op.require(*SCOPES)]
    return lambda lanes: ordering.fence(lanes.index, scope, semantics != "release", semantics != "acquire")


@models("fence.proxy.async")
def proxy_fence(op: Operation) -> Step:
    ordering = op.machine.ordering
    if op.take_space("global", "shared") == "global":
        return no_effect()  # proxies are followed in shared memory only
    return lambda lanes: ordering.fence(lanes.index, PROXY, acquires=False)


@models("prefetch", "prefetchu")
def prefetch(op: Operation) -> Step:
    """A prefetch of a bad address does nothing."""
    space = op.take_space("global", "local", "const", "param")
    op.require("L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap")
    op.addresses(op.operands(1)[0], space)
    return no_effect()


@models("createpolicy.fractional")
def create_cache_policy(op: Operation) -> Step:
    for _ in ("primary", "secondary"):
        op.take(*(f"L2::{priority}" for priority in _PRIORITIES))
    target = op.target(op.operands(1, 2)[0], op.type("b64"))
    return lambda lanes: np.copyto(target, 0, where=lanes.mask)
