"""Exchanges among the lanes of a warp. None of them orders memory accesses."""

import numpy as np

from ..lanes import WARP, Lanes, ballots
from .operation import Operation, Step, models

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_UNDEFINED = 0xFFFFFFFF


def _value_and_flag(op: Operation, text: str) -> tuple[np.ndarray, np.ndarray | None]:
    value, _, flag = text.partition("|")
    return op.target(value.strip(), "b32"), op.target(flag.strip(), "pred") if flag else None


@models("shfl.sync")
def shuffle(op: Operation) -> Step:
    mode, name = op.require("up", "down", "bfly", "idx"), op.type("b32")
    destination, value, selector, bounds, members = op.operands(5)
    target, in_range = _value_and_flag(op, destination)
    values, selectors, limits = op.source(value, name), op.source(selector, "s32"), op.source(bounds, "s32")
    own, warp_start = op.machine.lane_ids, op.machine.thread_ids - op.machine.lane_ids

    def plan() -> tuple[np.ndarray, np.ndarray]:
        amount, segment = selectors & 31, limits >> 8 & 31
        bound = own & segment | limits & 31 & ~segment
        if mode == "idx":
            lane = own & segment | amount & ~segment
        else:
            lane = own ^ amount if mode == "bfly" else own + amount if mode == "down" else own - amount
        valid = lane >= bound if mode == "up" else lane <= bound
        return warp_start + np.where(valid, lane, own), valid

    fixed = None if op.register(selector) or op.register(bounds) else plan()

    def step(lanes: Lanes) -> None:
        origins, valid = fixed or plan()
        result = values.take(origins)
        if lanes.unit < WARP:
            result[~lanes.flags[origins]] = _UNDEFINED
        np.copyto(target, result, where=lanes.mask)
        if in_range is not None:
            np.copyto(in_range, valid, where=lanes.mask)

    return op.among_members(step, members)


@models("vote.sync")
def vote(op: Operation) -> Step:
    mode = op.require("all", "any", "uni", "ballot")
    destination, voter, members = op.operands(3)
    target = op.target(destination, op.type("b32" if mode == "ballot" else "pred"))
    flags, masks = op.predicate(voter), op.source(members, "b32")

    def step(lanes: Lanes) -> None:
        voters = masks & lanes.ballots
        result = ayes = ballots(flags()) & voters
        if mode != "ballot":
            result = ayes != 0 if mode == "any" else (ayes == voters) | (ayes == 0) & (mode == "uni")
        np.copyto(target, result, where=lanes.mask)

    return op.among_members(step, members)


def _member_flags(masks: np.ndarray, lanes: Lanes) -> np.ndarray:
    """Returns for each thread, which of its warp's 32 lanes take part with it."""
    return np.unpackbits((masks & lanes.ballots).view(np.uint8), bitorder="little").view(bool).reshape(-1, WARP)


def _warp_values(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, WARP).repeat(WARP, axis=0)


@models("redux.sync")
def reduce_warp(op: Operation) -> Step:
    kind, name = op.require(*_REDUCTIONS), op.type("u32", "s32", "b32")
    destination, value, members = op.operands(3)
    target, values, masks = op.target(destination, name), op.source(value, name), op.source(members, "b32")
    limits = np.iinfo(values.dtype)
    neutral = {"min": limits.max, "max": limits.min, "and": limits.max}.get(kind, 0)

    def step(lanes: Lanes) -> None:
        terms = np.where(_member_flags(masks, lanes), _warp_values(values), neutral)
        np.copyto(target, _REDUCTIONS[kind].reduce(terms, axis=1, dtype=values.dtype), where=lanes.mask)

    return op.among_members(step, members)


@models("match.any.sync")
def match_any(op: Operation) -> Step:
    destination, value, members = op.operands(3)
    target, masks = op.target(destination, "b32"), op.source(members, "b32")
    values = op.source(value, op.type("b32", "b64"))

    def step(lanes: Lanes) -> None:
        equal = _member_flags(masks, lanes) & (_warp_values(values) == values[:, None])
        np.copyto(target, np.packbits(equal, bitorder="little").view(np.uint32), where=lanes.mask)

    return op.among_members(step, members)


@models("activemask")
def active_mask(op: Operation) -> Step:
    target = op.target(op.operands(1)[0], op.type("b32"))
    return lambda lanes: np.copyto(target, lanes.ballots, where=lanes.mask)


@models("elect.sync")
def elect(op: Operation) -> Step:
    """Elects one lane of each warp: the lowest member."""
    destination, members = op.operands(2)
    (target, elected), masks, own = _value_and_flag(op, destination), op.source(members, "b32"), op.machine.lane_ids

    def step(lanes: Lanes) -> None:
        candidates = masks & lanes.ballots
        leader = np.bitwise_count(~candidates & candidates - 1)
        np.copyto(target, leader, where=lanes.mask)
        if elected is not None:
            np.copyto(elected, leader == own, where=lanes.mask)

    return op.among_members(step, members)
