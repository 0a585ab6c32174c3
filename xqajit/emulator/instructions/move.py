"""Moves, packing and unpacking, and conversions of addresses."""

import numpy as np

from ..lanes import Lanes
from ..memory.generic import WINDOWS, in_window
from ..numbers import TYPES
from .operation import Operation, Step, elements, models


@models("mov")
def move(op: Operation) -> Step:
    name = op.type()
    destination, origin = op.operands(2)
    if op.take("v2", "v4") or "{" not in destination + origin:
        op.is_copy = True
        return _copy(op.targets(destination, name), op.sources(origin, name))
    count = len(elements(destination if "{" in destination else origin))
    part = f"b{8 * TYPES[name].itemsize // count}"
    if "{" in destination:
        whole = op.source(origin, name).view(TYPES[part])
        return _copy(op.targets(destination, part), [whole[at::count] for at in range(count)])
    whole = op.target(destination, name).view(TYPES[part])
    return _copy([whole[at::count] for at in range(count)], op.sources(origin, part))


def _copy(targets: list[np.ndarray], sources: list[np.ndarray]) -> Step:
    pairs = list(zip(targets, sources, strict=True))

    def step(lanes: Lanes) -> None:
        for target, source in pairs:
            if lanes.mask is True:
                target[...] = source
            else:
                np.copyto(target, source, where=lanes.mask)

    return step


@models("cvta")
def convert_address(op: Operation) -> Step:
    name, sign = op.type("u64"), -1 if op.take("to") else 1
    offset = np.array(sign * WINDOWS.get(op.take_space(*WINDOWS), 0) % 2**64, np.uint64)
    return op.compute(lambda addresses: addresses + offset, name, name)


@models("isspacep")
def is_in_space(op: Operation) -> Step:
    space = op.require("global", "shared", "shared::cta", "local", "param").partition("::")[0]
    return op.compute(lambda addresses: in_window(addresses, space), "pred", "u64")
