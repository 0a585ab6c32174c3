"""Orders a program's statements so that running the earliest one first makes divergent threads meet again.

Text order will not do: the compiler puts a loop's latch above its body, and rare paths below the code they rejoin.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise

from .parser import Program

Graph = Mapping[int, list[int]]


def rank_statements(program: Program) -> list[int]:
    """Ranks each statement after all that lead to it, back edges aside, and a loop before what follows it."""
    statements = program.statements
    ends = {pc + 1 for pc, each in enumerate(statements) if each.opcode.startswith(("bra", "brx", "ret", "exit"))}
    blocks = dict(pairwise(sorted({0} | ends | program.labels)))
    successors = {}
    for start, end in blocks.items():
        last = statements[end - 1]
        successors[start] = last.targets() if last.opcode.startswith(("bra", "brx")) else []
        if last.guard or end not in ends:
            successors[start].append(end)
    predecessors: dict[int, list[int]] = {start: [] for start in blocks}
    for start, targets in successors.items():
        for target in targets:
            predecessors[target].append(start)

    ranks = [0] * len(statements)
    order = _order_blocks([0], set(blocks), successors, predecessors)
    for rank, pc in enumerate(pc for start in order for pc in range(start, blocks[start])):
        ranks[pc] = rank
    return ranks


def _order_blocks(entries: list[int], blocks: set[int], successors: Graph, predecessors: Graph) -> list[int]:
    """Sorts the strongly connected components (Kosaraju), then each loop's inside without its header."""
    finished = _postorder(entries, set(blocks), successors)
    unplaced = set(finished)
    order = []
    for header in reversed(finished):
        if header in unplaced:
            body = set(_postorder([header], unplaced, predecessors)) - {header}
            order.append(header)
            if body:
                order += _order_blocks(successors[header], body, successors, predecessors)
    return order


def _postorder(entries: Iterable[int], unvisited: set[int], edges: Graph) -> list[int]:
    finished = []
    stack = [(-1, iter(entries))]
    while stack:
        following = next((block for block in stack[-1][1] if block in unvisited), None)
        if following is None:
            finished.append(stack.pop()[0])
        else:
            unvisited.remove(following)
            stack.append((following, iter(edges[following])))
    return finished[:-1]
