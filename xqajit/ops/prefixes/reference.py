"""The groups that `find_prefixes` chooses, and the array that holds them, in plain Python."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from xqajit.ops.prefixes.layout import MOST_MEMBER_QUERIES, prefix_entries
from xqajit.ops.prefixes.plan import GROUP_COST, MOST_SEQUENCES, SHORTEST_PREFIX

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


def _groups(paths: dict[int, np.ndarray], page_size: int) -> list[Group]:
    def descend(cluster: Iterable[int], probe: int, skipped: int, group: list[int]) -> None:
        branches = defaultdict[int, list[int]](list)
        for sequence in cluster:
            (branches[paths[sequence][probe]] if probe < len(paths[sequence]) else group).append(sequence)
        for members in branches.values():
            shortest = min(len(paths[sequence]) for sequence in members)
            pages = np.stack([paths[sequence][:shortest] for sequence in members])
            common = int(np.append((pages != pages[0]).any(0), True).argmax())
            tokens, deeper = common * page_size, max(common, probe + probe // 8 + 1)
            if tokens >= SHORTEST_PREFIX and len(members) * (tokens - skipped) > tokens + GROUP_COST:
                groups.append(([], tokens))
                descend(members, deeper, tokens, groups[-1][0])
            else:
                descend(members, deeper, skipped, group)

    groups: list[Group] = []
    descend(paths, (SHORTEST_PREFIX - 1) // page_size, 0, [])
    return sorted((sorted(members), tokens) for members, tokens in groups if len(members) > 1)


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
