"""The groups that `find_prefixes` chooses, and the array that holds them, in plain Python."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from xqajit.ops.prefixes.layout import MOST_MEMBER_QUERIES, prefix_entries
from xqajit.ops.prefixes.plan import GROUP_COST, MOST_SEQUENCES, RESOLUTION, SHORTEST_PREFIX

Group = tuple[list[int], int]  # These are its sequences, and the tokens that they share.


def find_prefixes_reference(
    seq_lens: np.ndarray,
    page_table: np.ndarray,
    page_size: int,
    q_offsets: np.ndarray | None = None,
    max_q_len: int | None = None,
) -> np.ndarray:
    if q_offsets is None:
        rows = [range(1 if max_q_len is None else max_q_len)] * len(seq_lens)
    else:
        rows = list(map(range, q_offsets[:-1].tolist(), q_offsets[1:].tolist()))
    most = MOST_MEMBER_QUERIES if max_q_len is None else min(max_q_len, MOST_MEMBER_QUERIES)
    paths = {
        sequence: page_table[sequence, : (length - len(own)) // page_size]
        for sequence, (length, own) in enumerate(zip(seq_lens[:MOST_SEQUENCES].tolist(), rows, strict=False))
        if 1 <= len(own) <= min(most, length) and length <= page_table.shape[1] * page_size
    }
    return packed(_groups(paths, page_size), rows)


def _forks(paths: dict[int, np.ndarray], page_size: int) -> Iterator[Group]:
    """Gives each fork before those below it."""

    def descend(cluster: Iterable[int], probe: int, above: int) -> Iterator[Group]:
        branches = defaultdict[int, list[int]](list)
        for sequence in cluster:
            if probe < len(paths[sequence]):
                branches[paths[sequence][probe]].append(sequence)
        for members in (branch for branch in branches.values() if len(branch) > 1):
            shortest = min(len(paths[sequence]) for sequence in members)
            pages = np.stack([paths[sequence][:shortest] for sequence in members])
            common = int(np.append((pages != pages[0]).any(0), True).argmax())
            if common > above and common * page_size >= SHORTEST_PREFIX:
                yield members, common * page_size
            yield from descend(members, max(common, probe + probe // RESOLUTION + 1), common)

    return descend(paths, (SHORTEST_PREFIX - 1) // page_size, 0)


def _threshold(worth: np.ndarray, tokens: int) -> int:
    """Gives the fewest tokens that a fork's sequences must skip already for its group not to repay its cost."""
    return bisect_left(
        range(tokens), True, key=lambda skipped: (tokens - worth.clip(skipped)).clip(0).sum() <= tokens + GROUP_COST
    )


def _groups(paths: dict[int, np.ndarray], page_size: int) -> list[Group]:
    """templates/prefixes/depths.cuh explains the method."""
    forks, worth = list(_forks(paths, page_size)), np.zeros(MOST_SEQUENCES, np.int64)
    thresholds = []
    for members, tokens in reversed(forks):
        thresholds.append(_threshold(worth[members], tokens))
        worth[members] = worth[members].clip(thresholds[-1])
    chosen: list[Group] = []
    skipped = np.zeros_like(worth)
    for (members, tokens), threshold in zip(forks, reversed(thresholds), strict=True):
        if skipped[members[0]] < threshold:
            chosen.append((members, tokens))
            skipped[members] = tokens
    groups = [([each for each in members if skipped[each] == tokens], tokens) for members, tokens in chosen]
    return sorted(group for group in groups if len(group[0]) > 1)


def packed(groups: Sequence[Group], rows: Sequence[range]) -> np.ndarray:
    """`rows` has each sequence's query tokens."""
    count = len(rows)
    prefixes = np.full(prefix_entries(count), -1, np.int32)
    offsets, lengths, memberships, places = np.split(prefixes, [count + 1, 2 * count + 1, 4 * count + 1])
    offsets[0] = place = 0
    for group, (members, tokens) in enumerate(groups):
        for sequence in members:
            memberships[2 * sequence : 2 * sequence + 2] = group, place
            for row in rows[sequence]:
                places[2 * place : 2 * place + 2] = sequence, row
                place += 1
        offsets[group + 1], lengths[group] = place, tokens
    return prefixes
