"""Orders a program's statements so that running the earliest one first makes divergent threads meet again.

Text order will not do: the compiler puts a loop's latch above its body, and rare paths below the code they rejoin.
"""

from collections.abc import Iterable, Mapping
from itertools import count, pairwise
from typing import NamedTuple

from .parser import Program

Graph = Mapping[int, list[int]]


class Order(NamedTuple):
    """Each list has an entry for each statement."""

    ranks: list[int]  # A statement follows all that lead to it, back edges aside, and a loop precedes what follows it.
    turns: list[int]  # These are the ranks, but a loop's header waits for its body, so that no thread laps another.


def order_statements(program: Program) -> Order:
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

    ranks, turns = [0] * len(statements), [0] * len(statements)
    visits = _order_blocks([0], set(blocks), successors, predecessors)
    # Only a loop's header comes twice, and its first statement takes its turn at the second visit.
    seen: set[int] = set()
    rank = count()
    for start in visits:
        if start in seen:
            turns[start] = next(rank)
        else:
            seen.add(start)
            for pc in range(start, blocks[start]):
                ranks[pc] = turns[pc] = next(rank)
    return Order(ranks, turns)


def _order_blocks(entries: list[int], blocks: set[int], successors: Graph, predecessors: Graph) -> list[int]:
    """Sorts the strongly connected components (Kosaraju), then each loop's inside. Its header closes it again."""
    finished = _postorder(entries, set(blocks), successors)
    unplaced = set(finished)
    order = []
    for header in reversed(finished):
        if header in unplaced:
            body = set(_postorder([header], unplaced, predecessors)) - {header}
            order.append(header)
            if body or header in successors[header]:
                order += [*_order_blocks(successors[header], body, successors, predecessors), header]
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
