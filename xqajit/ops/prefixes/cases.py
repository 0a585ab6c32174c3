"""Edge cases of find_prefixes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xqajit.ops.cases import Case
from xqajit.ops.prefixes.reference import find_prefixes_reference
from xqajit.ops.prefixes.samples import random_forest
from xqajit.ops.prefixes.spec import FindPrefixesSpec


def cases(_: FindPrefixesSpec) -> Iterator[Case]:
    yield build("a forest of decodes", 40, 16, ragged=False)
    yield build("drafts, prefills and padding", 70, 48, ragged=True)
    yield build("pages of one token", 9, 1, ragged=True)


def build(name: str, sequences: int, page_size: int, ragged: bool, seed: int = 0) -> Case:
    rng, columns = np.random.default_rng(seed), 1500 // page_size
    table = rng.permutation(sequences * columns).astype(np.int32).reshape(sequences, columns)
    lens = rng.integers(columns * page_size + 1, size=sequences, dtype=np.int32) * (rng.random(sequences) > 0.1)
    random_forest(rng, table, lens // page_size)
    arguments: dict[str, Any] = {"seq_lens": lens, "page_table": table, "page_size": page_size}
    if ragged:
        arguments["q_offsets"] = np.cumsum([3, *rng.choice([0, 1, 1, 1, 2, 5, 16, 17], sequences)], dtype=np.int32)
    expected = find_prefixes_reference(**arguments)
    return Case(name, arguments, lambda got, _: float((got != expected).any()), 0.0, lens.nbytes + expected.nbytes)
