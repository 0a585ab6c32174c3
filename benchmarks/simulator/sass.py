"""From nvdisasm's listing to the instructions that the core executes."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_RZ, _URZ, _PT, _MOST_OPERANDS, _INSTRUCTION_BYTES = 255, 63, 7, 9, 16
Kind = IntEnum(
    "Kind", "NONE REGISTER UNIFORM PREDICATE UNIFORM_PREDICATE IMMEDIATE CONSTANT ADDRESS NAMED UNKNOWN", start=0
)
_SPECIAL_REGISTERS = [
    *(f"SR_{name}.{axis}" for name in ("TID", "CTAID") for axis in "XYZ"),
    *("SR_LANEID", "SR_LTMASK", "SR_SWINHI", "SRZ", "SR_CgaCtaId"),
]
_PARTS = {"": 0, ".H0_H0": 1, ".H1_H1": 2, ".H1": 2, ".B1": 2, ".B2": 3, ".B3": 4}


class Operand(NamedTuple):
    """As in core/instruction.h."""

    value: int = 0
    kind: int = Kind.NONE
    number: int = _RZ
    uniform: int = _URZ
    part: int = 0
    negated: bool = False
    absolute: bool = False
    inverted: bool = False
    wide: bool = False


_OPERAND = np.dtype([(name, "i8" if name == "value" else "u1") for name in Operand._fields], align=True)
_CONTROLS = ("count", "stall", "write_scoreboard", "read_scoreboard", "awaited_scoreboards", "ends_group")
_LISTED = np.dtype(
    [("operands", _OPERAND, 1 + _MOST_OPERANDS), ("opcode", "S58"), *((name, "u1") for name in _CONTROLS)], align=True
)
_LINE = re.compile(
    r'^(?P<label>[.$\w]+):$|//## File "[^"]*", line (?P<line>\d+)|/\*[0-9a-f]{4,}\*/ +(?P<text>[@A-Z][^;]*);', re.M
)


@dataclass(frozen=True, eq=False)
class Listing:
    instructions: np.ndarray
    texts: list[str]
    lines: list[tuple[int, ...]]  # of the source, for each instruction: the innermost inlined function's first


def read_listing(listing: str, code: bytes) -> Listing:
    """`code` is the kernel's machine code, which has the control codes and the exact bits of float constants."""
    labels, texts, lines, inlined = dict[str, int](), list[str](), list[tuple[int, ...]](), list[int]()
    for found in _LINE.finditer(listing):
        if found["label"]:
            labels[found["label"]] = _INSTRUCTION_BYTES * len(texts)
        elif found["line"]:
            inlined.append(int(found["line"]))
        else:
            texts.append(found["text"].partition("(*")[0].replace(".reuse", "").strip())
            lines.append(tuple(inlined) or (lines[-1] if lines else ()))
            inlined = []
    words = np.frombuffer(code, "<u4").reshape(-1, 4).tolist()
    rows = [_row(text, words[pc], _INSTRUCTION_BYTES * (pc + 1), labels) for pc, text in enumerate(texts)]
    return Listing(np.array(rows, _LISTED), texts, lines)


def _row(text: str, words: list[int], next_address: int, labels: dict[str, int]) -> tuple[object, ...]:
    guard, _, text = text[1:].partition(" ") if text.startswith("@") else ("PT", "", text)
    opcode, _, rest = text.partition(" ")
    operands: list[Operand] = []
    for part in re.split(r"[ ,]+", rest) if rest else ():
        if part.startswith("`"):
            operands.append(Operand(labels.get(part[2:-1], -1), Kind.IMMEDIATE))
        elif not re.fullmatch(r"[-+]?([\d.]+(e[-+]?\d+)?|INF|[QS]NAN)", part):
            operands.append(_operand(part))
        elif operands[-1].kind != Kind.IMMEDIATE:  # a pair of 16-bit floats is printed as two
            operands.append(Operand(words[1], Kind.IMMEDIATE))
    if opcode == "BRX":
        operands[1] = Operand(operands[1].value + next_address, Kind.IMMEDIATE)
    control = words[3] >> 9
    controls = len(operands), control & 15, control >> 5 & 7, control >> 8 & 7, control >> 11 & 63, "gsb0" in rest
    return [_operand(guard), *operands, *[Operand()] * (_MOST_OPERANDS - len(operands))], opcode, *controls


@lru_cache(maxsize=1 << 16)
def _operand(text: str) -> Operand:
    if re.fullmatch(r"-?0x[0-9a-f]+", text):
        return Operand(int(text, 16), Kind.IMMEDIATE)
    bare = text.lstrip("-!~").replace("|", "")
    return _bare_operand(bare)._replace(negated=text[0] == "-", inverted=text[0] in "!~", absolute="|" in text)


def _bare_operand(text: str) -> Operand:
    if (found := re.fullmatch(r"(U?R(?:\d+|Z))(.*)", text)) and found[2] in _PARTS:
        kind = Kind.UNIFORM if text[0] == "U" else Kind.REGISTER
        return Operand(0, kind, _number(found[1]), part=_PARTS[found[2]], wide=found[2].startswith(".H"))
    if re.fullmatch(r"U?P[0-6T]", text):
        return Operand(0, Kind.UNIFORM_PREDICATE if text[0] == "U" else Kind.PREDICATE, _number(text))
    if found := re.fullmatch(r"gdesc\[UR(\d+)\](\.tnspA)?(\.tnspB)?", text):
        return Operand(0, Kind.NAMED, int(found[1]), part=bool(found[2]) + 2 * bool(found[3]))
    if found := re.fullmatch(r"(?:c\[0x(\d)\]|desc\[UR\d+\])?\[([^]]*)\]", text):
        return _address(found[2], Operand(0, Kind.CONSTANT if found[1] else Kind.ADDRESS, part=int(found[1] or 0)))
    if re.fullmatch(r"desc\[UR\d+\]", text):  # a TMA copy's hint for L2's eviction, which the model's L2 does not take
        return Operand(0, Kind.NAMED)
    if text in _SPECIAL_REGISTERS:
        return Operand(0, Kind.NAMED, _SPECIAL_REGISTERS.index(text))
    if found := re.fullmatch(r"(?:S?B|gsb)(\d+)|U?PR", text):
        return Operand(0, Kind.NAMED, int(found[1] or 0))
    return Operand(0, Kind.UNKNOWN)


def _address(terms: str, address: Operand) -> Operand:
    for term in terms.split("+"):
        if re.fullmatch(r"UR(\d+|Z)", term):
            address = address._replace(uniform=_number(term))
        elif found := re.fullmatch(r"(R(?:\d+|Z))(\.64|\.U32)?", term):
            address = address._replace(number=_number(found[1]), wide=found[2] == ".64")
        elif re.fullmatch(r"-?0x[0-9a-f]+", term):
            address = address._replace(value=int(term, 16))
        else:
            return Operand(0, Kind.UNKNOWN)
    return address


def _number(register: str) -> int:
    return {"RZ": _RZ, "URZ": _URZ, "PT": _PT, "UPT": _PT}.get(register) or int(register.lstrip("URP"))
