"""Seeded batches whose sequences share pages."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xqajit.ops.attention.samples import Paging, Requests
from xqajit.ops.prefixes.reference import find_prefixes_reference


def random_forest(rng: np.random.Generator, table: np.ndarray, pages: np.ndarray) -> None:
    """Lets most rows take some of their first `pages` from an earlier row, in a random order of rows."""
    order = rng.permutation(len(table))
    for rank, row in enumerate(order[1:], 1):
        parent = order[rng.integers(rank)]
        most = min(pages[row], pages[parent])
        shared = rng.choice([0, rng.integers(most + 1), most], p=[0.1, 0.3, 0.6])
        table[row, :shared] = table[parent, :shared]


def share_pages(rng: np.random.Generator, requests: Requests, paging: Paging) -> dict[str, Any]:
    """Edits the table before a cache is filled through it, and returns the call's `prefixes`."""
    assert paging.table is not None
    random_forest(rng, paging.table, np.subtract(requests.lens, requests.counts).clip(0) // paging.page_size)
    batch = requests.arguments()
    offsets, most = batch.get("q_offsets"), max(requests.counts)
    return {"prefixes": find_prefixes_reference(batch["seq_lens"], paging.table, paging.page_size, offsets, most)}


def sharing_batch(most: int, page_size: int) -> tuple[Sequence[int], Sequence[int]]:
    """Gives the lengths and query counts of decodes, drafts and padding that are long enough to share."""
    counts = [1, min(most, 3), 0, 1, most, 1, min(most, 2)]
    return [count and count + max(page_size, 500) + 37 * index for index, count in enumerate(counts)], counts
