"""The machine code that a warp runs in one turn of a kernel's main loop, by the pipe that takes it."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

# By the start of the opcode. "ALU" has what is in no list.
PIPES = {
    "Tensor": ("HMMA", "IMMA", "QMMA", "HGMMA", "QGMMA", "IGMMA", "UTCHMMA", "UTCQMMA"),
    "LDSM": ("LDSM",),
    "Copy": ("LDGSTS", "UTMA", "UBLK"),
    "Control": ("BRA", "BAR", "BSSY", "BSYNC", "BREAK", "CALL", "DEPBAR", "EXIT", "LDGDEPBAR", "NOP", "WARP", "YIELD"),
    "Memory": ("LDG", "LDS", "LDL", "LDTM", "ST", "ATOM", "SHFL", "SYNCS"),
    "Special": ("MUFU",),
    "Convert": ("F2F", "F2I", "I2F"),
    "FMA": ("FFMA", "FMUL", "FADD", "HFMA2", "HMUL2", "HADD2", "IMAD"),
    "Uniform": ("U", "R2UR", "S2UR", "LDCU"),
    "ALU": ("",),
}
_LINE = re.compile(
    r"^(?P<label>\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(?P<guard>@\S+ )?\s*(?P<opcode>[\w.]+)(?P<rest>.*);", re.M
)


@dataclass(frozen=True)
class Instruction:
    opcode: str
    conditional: bool
    target: int | None  # of a branch, as an index

    @property
    def pipe(self) -> str:
        return next(pipe for pipe, starts in PIPES.items() if self.opcode.startswith(starts))

    @property
    def falls_through(self) -> bool:
        return self.conditional or (self.target is None and self.opcode != "EXIT")


def main_loop_by_pipe(listing: str) -> dict[str, int]:
    counts = Counter(instruction.pipe for instruction in steady_turn(listing, "Tensor"))
    return {"All": counts.total()} | {pipe: counts[pipe] for pipe in PIPES}


def steady_turn(listing: str, pipe: str) -> list[Instruction]:
    """Of the loop that gives this pipe the most to do."""
    code = _parse(listing)
    return [code[index] for index in _steady_turn(code, _main_loop(code, lambda each: each.pipe == pipe))]


def widening_step(listing: str) -> list[Instruction]:
    """The whole body of the loop that widens e4m3."""
    code = _parse(listing)
    return [code[index] for index in _main_loop(code, lambda each: "E4M3.UNPACK" in each.opcode)]


def _parse(listing: str) -> list[Instruction]:
    labels, lines = {}, list[re.Match[str]]()
    for line in _LINE.finditer(listing):
        if line["label"]:
            labels[line["label"]] = len(lines)
        else:
            lines.append(line)
    code = []
    for line in lines:
        label = re.search(r"\.L\w+", line["rest"]) if line["opcode"].startswith("BRA") else None
        conditional = bool(line["guard"] or re.search(r"\bU?P\d", line["rest"]) or ".DIV" in line["opcode"])
        code.append(Instruction(line["opcode"], conditional, labels[label[0]] if label else None))
    return code


def _main_loop(code: list[Instruction], is_use: Callable[[Instruction], bool]) -> range:
    """Of the loops with a use that hold no other such loop, the one with the most uses, and then the longest."""
    uses: dict[range, int] = {}
    for end, branch in enumerate(code):
        # Code that ptxas moved out of line returns by a plain jump. So does a loop on sm_80, after a call that ends it.
        if branch.target is not None and (branch.conditional or code[end - 1].opcode.startswith("CALL")):
            body = range(branch.target, end + 1)
            if count := sum(is_use(code[index]) for index in body):
                uses[body] = count
    innermost = [a for a in uses if not any(b != a and b[0] in a and b[-1] in a for b in uses)]
    return max(innermost, key=lambda loop: (uses[loop], len(loop)))


def _steady_turn(code: list[Instruction], loop: range) -> tuple[int, ...]:
    """The way through with the most products, copies and look-ups, and then the least else: no mask, no rescaling."""
    first_product = next((index for index in loop if code[index].pipe == "Tensor"), 0)
    ways: dict[int, tuple[tuple[int, int], tuple[int, ...]]] = {loop[0]: ((0, 0), ())}  # the best to each instruction
    for index in loop:
        if index not in ways:
            continue
        instruction, ((work, brevity), way) = code[index], ways[index]
        looks_up = instruction.opcode.startswith("LDG.") and index < first_product
        is_work = looks_up or instruction.pipe in ("Tensor", "Copy")
        onward = (work + is_work, brevity - 1), (*way, index)
        for successor in (index + 1 if instruction.falls_through else None, instruction.target):
            if successor is not None and successor > index:
                ways[successor] = max(onward, ways.get(successor, onward))
    return (*ways[loop[-1]][1], loop[-1])
