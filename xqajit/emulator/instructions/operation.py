"""Turns a statement into a function of the active lanes, with its operands resolved to arrays once and for all.

A model takes each modifier that it implements. Whatever is left over is refused, so that none is ever ignored.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ..faults import Fault, Unsupported
from ..lanes import WARP, Lanes, bits_of, first_thread
from ..machine import Machine
from ..memory.generic import WINDOWS
from ..numbers import INTEGERS, TYPES, literal_bits
from ..registers import Register

Step = Callable[[Lanes], object]
Addresses = Callable[[Lanes], np.ndarray]
Model = Callable[["Operation"], Step]

_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^,\s][^,]*")
_ADDRESS = re.compile(r"\[\s*([%$\w]+)\s*(?:\+?\s*(-?\s*\w+))?\s*\]")
_SPACES = {name: name.partition("::")[0] for name in (*WINDOWS, "shared::cta", "shared::cluster", "param::entry")}
_MODELS: dict[str, Model] = {}
_FLOAT_MODELS: dict[str, Model] = {}


class Instruction(NamedTuple):
    step: Step
    unit: int  # how many threads must run it together: 1, a warp or a warpgroup
    member_masks: np.ndarray | None  # or, within a warp, which
    transfers: bool  # the step itself says where its threads go next
    ends_segment: bool
    enabled: Callable[[int], int]  # those of a set of threads whose guard holds
    reads: list[Register]
    writes: list[Register]
    is_copy: bool


def models(*names: str, floats: bool = False) -> Callable[[Model], Model]:
    """Registers a model for opcodes that begin with one of `names`; with `floats`, for their float types only."""

    def register(model: Model) -> Model:
        (_FLOAT_MODELS if floats else _MODELS).update(dict.fromkeys(names, model))
        return model

    return register


@cache
def _split_opcode(opcode: str) -> tuple[Model, str, tuple[str, ...], tuple[str, ...]]:
    parts = opcode.split(".")
    types = tuple(part for part in parts if part in TYPES)
    is_float = bool(types) and types[-1] not in INTEGERS and types[-1] != "pred"
    for length in range(len(parts), 0, -1):
        name = ".".join(parts[:length])
        if model := (is_float and _FLOAT_MODELS.get(name)) or _MODELS.get(name):
            return model, name, tuple(part for part in parts[length:] if part not in TYPES), types
    raise Unsupported(f"the opcode {opcode}")


class Operation:
    """A statement while it is being decoded."""

    unit = 1
    member_masks: np.ndarray | None = None
    transfers = ends_segment = is_copy = False

    def __init__(self, machine: Machine, pc: int) -> None:
        self.machine = machine
        self.pc = pc
        self.statement = statement = machine.program.statements[pc]
        self.model, self.name, modifiers, self._types = _split_opcode(statement.opcode)
        self.modifiers = list(modifiers)
        self._operands = list(map(str.rstrip, _OPERAND.findall(statement.operands)))
        self._took_types = self._took_operands = False
        self.reads: list[Register] = []
        self.writes: list[Register] = []

    def take(self, *choices: str) -> str:
        """Consumes and returns the first modifier that is among `choices`, or returns ''."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def require(self, *choices: str) -> str:
        if modifier := self.take(*choices):
            return modifier
        raise Unsupported(f"{self.statement.opcode}, without one of .{' .'.join(choices)},")

    def take_space(self, *allowed: str) -> str:
        """A block is a cluster of one, so `shared::cluster` is its own shared memory."""
        return _SPACES.get(self.take(*(name for name, space in _SPACES.items() if space in allowed)), "generic")

    def types(self, count: int) -> tuple[str, ...]:
        if len(self._types) != count:
            raise Unsupported(f"{self.name} with {len(self._types)} types")
        self._took_types = True
        return self._types

    def type(self, *allowed: str) -> str:
        (name,) = self.types(1)
        if allowed and name not in allowed:
            raise Unsupported(f"the type .{name} of {self.name}")
        return name

    def operands(self, *counts: int) -> list[str]:
        if len(self._operands) not in counts:
            raise Unsupported(f"{self.statement.opcode} with {len(self._operands)} operands")
        self._took_operands = True
        return self._operands

    def check_all_taken(self) -> None:
        if self.modifiers:
            raise Unsupported(f"the modifier .{self.modifiers[0]} of {self.name}")
        if not self._took_types:
            self.types(0)
        if not self._took_operands:
            self.operands(0)

    def register(self, text: str) -> Register | None:
        return self.machine.registers.find(self.statement.scope, text)

    def source(self, text: str, type_name: str) -> np.ndarray:
        """Returns a live view of a register, or an array of a constant."""
        dtype, machine = TYPES[type_name], self.machine
        if text[0] not in "-0123456789":
            if register := self.register(text):
                self.reads.append(register)
                return register.view(dtype)
            if text in machine.registers.special and dtype.itemsize <= 4:
                return machine.registers.special[text].view(dtype)[:: 4 // dtype.itemsize]
            symbol, _, offset = text.partition("+")
            if symbol in machine.symbols:
                text = str(machine.symbols[symbol] + int(offset or "0", 0))
        return machine.registers.constant(literal_bits(text, dtype), dtype)

    def predicate(self, text: str) -> Callable[[], np.ndarray]:
        """Returns a predicate operand, which may be negated."""
        flags = self.source(text.lstrip("!"), "pred")
        return flags.__invert__ if text[0] == "!" else lambda: flags

    def immediate(self, text: str) -> int:
        return literal_bits(text, TYPES["u32"])

    def target(self, text: str, type_name: str) -> np.ndarray:
        """Returns a register to write.

        One that is wider than an integer type is returned whole, so that values extend.
        """
        dtype = TYPES[type_name]
        if text == "_":
            return np.empty(self.machine.size, dtype)
        register = self.register(text)
        if register is None:
            raise Unsupported(f"the destination `{text}`")
        self.writes.append(register)
        if register.itemsize > dtype.itemsize and dtype.kind in "iu":
            dtype = np.dtype(f"{dtype.kind}{register.itemsize}")
        return register.view(dtype)

    def sources(self, text: str, type_name: str) -> list[np.ndarray]:
        return [self.source(element, type_name) for element in elements(text)]

    def targets(self, text: str, type_name: str) -> list[np.ndarray]:
        return [self.target(element, type_name) for element in elements(text)]

    def split_address(self, text: str) -> tuple[str, int]:
        match = _ADDRESS.fullmatch(text)
        if match is None:
            raise Unsupported(f"the address `{text}`")
        return match[1], int((match[2] or "0").replace(" ", ""), 0)

    def addresses(self, text: str, space: str) -> Addresses:
        """Returns a function that returns the active lanes' addresses as a new int64 array."""
        base, offset = self.split_address(text)
        register = self.register(base)
        if register and (register.itemsize == 4 or space == "shared"):  # these wrap at 32 bits
            short, short_offset = self.source(base, "u32"), np.array(offset % 2**32, np.uint32)
            if not offset:
                return lambda lanes: short[lanes.select].astype(np.int64)
            return lambda lanes: (short[lanes.select] + short_offset).astype(np.int64)
        if space == "generic":
            offset += sum(WINDOWS[each.space] for each in self.machine.program.variables if each.name == base)
        long, long_offset = self.source(base, "s64"), np.array(offset, np.int64)
        return lambda lanes: long[lanes.select] + long_offset

    def shared_addresses(self, text: str, space: str) -> Addresses:
        """For operands that must be in shared memory, but may be given as generic addresses."""
        addresses = self.addresses(text, space)
        return addresses if space == "shared" else lambda lanes: addresses(lanes) - WINDOWS["shared"]

    def ufunc(self, function: np.ufunc, result: str, *arguments: str) -> Step:
        """The quickest step: `d = function(a, b)` in place."""
        target, *texts = self.operands(1 + len(arguments))
        return ufunc_step(function, self.target(target, result), *map(self.source, texts, arguments))

    def compute(self, function: Callable[..., np.ndarray], result: str, *arguments: str) -> Step:
        """`d = function(a, b, ...)`, computed for all threads and kept for the active ones."""
        target, *texts = self.operands(1 + len(arguments))
        return compute_step(function, self.target(target, result), *map(self.source, texts, arguments))

    def aligned(self, step: Step, unit: int = WARP) -> Step:
        """Makes a step collective: the whole warp or warpgroup must run it."""
        self.unit = unit

        def checked(lanes: Lanes) -> None:
            if lanes.unit < unit:
                group = "warp" if unit == WARP else "warpgroup"
                raise Fault(f"divergent {group}", f"only part of the {group} runs an .aligned instruction")
            step(lanes)

        return checked

    def among_members(self, step: Step, text: str) -> Step:
        """Makes a step collective among the lanes of a member mask."""
        machine = self.machine
        self.unit = WARP
        self.member_masks = masks = self.source(text, "b32")
        whole_warp = text[0] in "-0123456789" and self.immediate(text) == 0xFFFFFFFF

        def checked(lanes: Lanes) -> None:
            if not whole_warp or lanes.unit < WARP:
                machine.check_own_membership(lanes, masks)
                if short := lanes.bits ^ machine.with_all_members(lanes, masks):
                    raise Fault("divergent warp", "a lane in the member mask does not take part", first_thread(short))
            step(lanes)

        return checked


def elements(text: str) -> list[str]:
    return [element.strip() for element in text.strip("{}").split(",")]


def ufunc_step(function: np.ufunc, target: np.ndarray, *sources: np.ndarray) -> Step:
    if len(sources) == 1:
        (a,) = sources
        return lambda lanes: function(a, out=target, where=lanes.mask)
    a, b = sources
    return lambda lanes: function(a, b, out=target, where=lanes.mask)


def compute_step(function: Callable[..., np.ndarray], target: np.ndarray, *sources: np.ndarray) -> Step:
    def step(lanes: Lanes) -> None:
        if lanes.mask is True:
            target[...] = function(*sources)
        else:
            np.copyto(target, function(*sources), "unsafe", lanes.mask)

    return step


def no_effect() -> Step:
    """For hints, and for instructions that concern only speed."""
    return lambda lanes: None


def decode(machine: Machine, pc: int) -> Instruction:
    op = Operation(machine, pc)
    step = op.model(op)
    op.check_all_taken()
    enabled: Callable[[int], int] = int
    if op.statement.guard:
        step, enabled = _guarded(op, step)
    ends_segment = op.transfers or op.ends_segment
    return Instruction(
        step, op.unit, op.member_masks, op.transfers, ends_segment, enabled, op.reads, op.writes, op.is_copy
    )


def _guarded(op: Operation, step: Step) -> tuple[Step, Callable[[int], int]]:
    machine, following, transfers = op.machine, op.pc + 1, op.transfers
    flags, negated = op.source(op.statement.guard.lstrip("!"), "pred"), op.statement.guard[0] == "!"

    def enabled(bits: int) -> int:
        return bits & ~bits_of(flags) if negated else bits & bits_of(flags)

    def guarded(lanes: Lanes) -> None:
        bits = enabled(lanes.bits)
        if transfers:
            machine.threads.resume(following, lanes.bits ^ bits)
        if bits:
            step(machine.lane_sets[bits])

    return guarded, enabled
