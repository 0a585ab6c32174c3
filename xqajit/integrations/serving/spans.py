"""Images whose tokens see each other."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Run = tuple[int, int]  # an image's first row in the step, and its number of rows there


class Spans(NamedTuple):
    ahead: Tensor  # for each token of the step, the later keys that it sees
    most: int


def runs_of(images: Mapping[int, Iterable[Sequence[int]]], offsets: Sequence[int], lengths: Sequence[int]) -> list[Run]:
    """`images` has the first and last position of each image, by request. `offsets` are those of the queries."""
    runs = []
    for request, spans in images.items():
        shift = offsets[request + 1] - lengths[request]
        for first, last in spans:
            start, end = max(first + shift, offsets[request]), min(last + shift + 1, offsets[request + 1])
            if end - start > 1:
                runs.append((start, end - start))
    return runs


def write_spans(runs: list[Run], zeros: Tensor) -> Spans | None:
    """Returns None where the step is plainly causal."""
    for row, count in runs:
        torch.arange(count - 1, -1, -1, out=zeros[row : row + count])
    return Spans(zeros, max(count for _, count in runs) - 1) if runs else None
