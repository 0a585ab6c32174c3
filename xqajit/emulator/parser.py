"""Splits PTX into declarations and statements. Operands stay text until their instruction first runs."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .faults import Fault, Unsupported
from .numbers import TYPES, literal_bits

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)\{")
_STATEMENT = re.compile(
    r"\s*(?:\.loc\s([^\n]*)|([{}])|([$%\w]+)\s*:(?!:)|(\.[^;]*);|(?:@(!?[%$\w]+)\s+)?([\w.:]+)([^;]*);|;|(\S))"
)
_MODULE_VARIABLE = re.compile(r"^[ \t]*((?:\.(?:extern|visible|weak)\s+)*\.(?:shared|global|const)\s[^;]*);", re.M)
_VARIABLE = re.compile(r"([^=]*?)([%$\w]+)\s*((?:\[\d*\])*)\s*(?:=\s*(.*))?", re.S)
_REGISTERS = re.compile(r"\.reg\s*\.(\w+)\s+([^.]*)")
_SPACES = ("param", "shared", "local", "global", "const")


@dataclass(eq=False)
class Scope:
    """One pair of braces. Inline assembly repeats its register and label names in scopes of their own."""

    parent: "Scope | None" = None
    registers: dict[str, str] = field(default_factory=dict)  # `%r<9>` is kept as `%r<`
    labels: dict[str, int] = field(default_factory=dict)
    branch_tables: dict[str, list[str]] = field(default_factory=dict)

    def find_register(self, name: str) -> "tuple[Scope, str] | None":
        """Returns the declaring scope and the type."""
        type_name = self.registers.get(name.rstrip("0123456789") + "<") or self.registers.get(name)
        if type_name:
            return self, type_name
        return self.parent.find_register(name) if self.parent else None

    def find_targets(self, label: str) -> list[int]:
        """Returns a label's position, or those of a table of labels."""
        if label in self.branch_tables:
            return [self.find_targets(entry)[0] for entry in self.branch_tables[label]]
        if label in self.labels:
            return [self.labels[label]]
        if self.parent is None:
            raise Fault("malformed PTX", f"there is no label {label}")
        return self.parent.find_targets(label)


class Statement(NamedTuple):
    guard: str
    opcode: str
    operands: str
    scope: Scope
    location: int  # the index of the latest `.loc`, or -1

    def __str__(self) -> str:
        return " ".join(f"{'@' * bool(self.guard)}{self.guard} {self.opcode} {self.operands}".split())

    def targets(self) -> list[int]:
        """Returns where a `bra` or `brx` may go."""
        return self.scope.find_targets(self.operands.rpartition(",")[2].strip())


class Variable(NamedTuple):
    name: str
    space: str
    size: int  # 0 for dynamic shared memory
    alignment: int
    initial: bytes


@dataclass
class Program:
    name: str
    target: str
    variables: list[Variable]
    max_threads: int = 1024
    required_shape: tuple[int, ...] | None = None
    statements: list[Statement] = field(default_factory=list)
    labels: set[int] = field(default_factory=set)
    locations: list[str] = field(default_factory=list)

    def source_lines(self, pc: int) -> list[int]:
        """Returns the line that a statement came from, then the lines of the calls that it was inlined into."""
        lines = []
        wanted = None
        for text in reversed(self.locations[: self.statements[pc].location + 1]):
            position = text.partition(",")[0].split()
            if wanted not in (None, position):
                continue
            if position[0] == self.locations[0].split()[0]:
                lines.append(int(position[1]))
            wanted = text.partition("inlined_at")[2].split()
            if not wanted:
                break
        return lines


def parse(ptx: str) -> Program:
    text = _COMMENT.sub("", ptx)
    entry = _ENTRY.search(text)
    target = re.search(r"\.target\s+(\w+)", text)
    if entry is None or target is None or ".entry" in text[entry.end() :]:
        raise Fault("malformed PTX", "it must have a .target and exactly one .entry")
    name, params, attributes = entry.groups("")
    declarations = [param for param in params.split(",") if param.strip()]
    declarations += _MODULE_VARIABLE.findall(text, 0, entry.start())
    program = Program(name, target[1], [_parse_variable(declaration) for declaration in declarations])
    _parse_attributes(program, attributes)
    _parse_body(program, text, entry.end())
    return program


def _parse_attributes(program: Program, text: str) -> None:
    for name, values in re.findall(r"\.(\w+)([\d,\s]*)", text):
        sizes = [int(value) for value in re.findall(r"\d+", values)]
        if name == "maxntid":
            program.max_threads = int(np.prod(sizes))
        elif name == "reqntid":
            program.required_shape = (*sizes, 1, 1)[:3]
        elif name not in ("minnctapersm", "maxnreg"):  # these two only guide register allocation
            raise Unsupported(f"the directive .{name}")


def _parse_body(program: Program, text: str, start: int) -> None:
    statements, locations = program.statements, program.locations
    scope, latest_label = Scope(), ""
    for match in _STATEMENT.finditer(text, start):
        location, brace, label, directive, guard, opcode, operands, stray = match.groups("")
        if opcode:
            statements.append(Statement(guard, opcode, operands, scope, len(locations) - 1))
        elif location:
            locations.append(location)
        elif label:
            scope.labels[label] = len(statements)
            latest_label = label
        elif directive:
            _parse_directive(program, scope, directive, latest_label)
        elif brace == "{":
            scope = Scope(scope)
        elif brace and scope.parent:
            scope = scope.parent
        elif brace:
            statements.append(Statement("", "ret", "", scope, len(locations) - 1))
            program.labels = {pc for each in statements if each.opcode[:3] in ("bra", "brx") for pc in each.targets()}
            return
        elif stray:
            break
    raise Fault("malformed PTX", f"the body of {program.name} cannot be read past statement {len(statements)}")


def _parse_directive(program: Program, scope: Scope, text: str, latest_label: str) -> None:
    if registers := _REGISTERS.fullmatch(text):
        for name in registers[2].split(","):
            prefix, bracket, _ = name.strip().partition("<")
            scope.registers[prefix + bracket] = registers[1]
    elif text.startswith((".shared", ".local", ".global", ".const")):
        program.variables.append(_parse_variable(text))
    elif text.startswith(".branchtargets"):
        scope.branch_tables[latest_label] = text.replace(",", " ").split()[1:]
    elif not text.startswith((".pragma", ".param")):  # a body's .param belongs to a call, which is refused if reached
        raise Unsupported(f"the directive `{text}`")


def _parse_variable(text: str) -> Variable:
    match = _VARIABLE.fullmatch(text.strip())
    words = re.findall(r"\.(\w+)", match[1]) if match else []
    types = [TYPES[word] for word in words if word in TYPES]
    if match is None or len(types) != 1 or {"v2", "v4"} & set(words):
        raise Unsupported(f"the declaration `{text.strip()}`")
    itemsize = types[0].itemsize
    count = int(np.prod([int(size or 0) for size in re.findall(r"\[(\d*)\]", match[3])]))
    # After `.ptr`, an alignment describes what the parameter points to.
    alignment = None if "ptr" in words else re.search(r"\.align\s+(\d+)", match[1])
    values = re.findall(r"[^\s,{}]+", match[4] or "")
    initial = b"".join(literal_bits(value, types[0]).to_bytes(itemsize, "little") for value in values)
    space = next(word for word in words if word in _SPACES)
    return Variable(match[2], space, count * itemsize, int(alignment[1]) if alignment else itemsize, initial)
