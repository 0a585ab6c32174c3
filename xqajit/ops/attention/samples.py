"""Seeded attention inputs whose unused memory is all poison."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xqajit import dtypes
from xqajit.ops.attention.mask import pack_mask
from xqajit.ops.cache_formats import NVFP4, NVFP4_BLOCK, RECORD_GROUP, RECORDS
from xqajit.ops.cases import Case, poison, relative_error
from xqajit.ops.packed import pack_nvfp4, pack_records, unpack_nvfp4, unpack_records
from xqajit.ops.runs import ceil_div

LSE_TOLERANCE = 2e-2
SPLIT_TOKENS = 1400  # A wide kernel with heads of 64 leaves 1,100 tokens whole, since a merge would cost it more.


def on_many_sms(case: Case) -> Case:
    """Only with more blocks than heads is a sequence split between blocks."""
    return replace(case, sm_count=132)


def random_values(rng: np.random.Generator, shape: Sequence[int], dtype: str) -> np.ndarray:
    """Draws values of about unit size. int8 values have that size once multiplied by `unit_of`."""
    values = rng.standard_normal(shape, np.float32)
    return (np.clip(32 * values, -127, 127).round() if dtype == "int8" else values).astype(dtypes.NUMPY[dtype])


def unit_of(dtype: str) -> float:
    return 1 / 32 if dtype in ("int8", NVFP4) else 1.0


def ragged_batch(most: int, group: int) -> tuple[list[int], list[int]]:
    """Gives lengths and query counts that reach each of the row tiles which a ragged call launches."""
    counts = [1, 0, most, *{min(most, rows // group + 1) for rows in (16, 32)} - {1, most}]
    return [1, 9, *(count + 69 for count in counts[2:])], counts


def random_tree(rng: np.random.Generator, count: int) -> np.ndarray:
    """Gives [count, count] booleans, in which each draft token sees itself and its ancestors."""
    sees = np.eye(count, dtype=bool)
    for token in range(1, count):
        sees[token] |= sees[rng.integers(token)]
    return sees


def unpack_mask(words: np.ndarray, count: int) -> np.ndarray:
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=-1, bitorder="little")[..., :count] == 1


class Requests:
    """Lengths and query counts, with a random draft tree for each sequence if asked. A ragged q has two spare rows."""

    def __init__(self, rng: np.random.Generator, lens: Sequence[int], counts: int | Sequence[int], draft: bool) -> None:
        self.lens, self._ragged, self._draft = lens, not isinstance(counts, int), draft
        self.counts = [counts] * len(lens) if isinstance(counts, int) else list(counts)
        self.trees = [random_tree(rng, count) if draft else None for count in self.counts]
        self._most = max(*self.counts, 1)
        uniform = (len(lens), self._most) if self._most > 1 else (len(lens),)
        self.leading = (sum(self.counts) + 2,) if self._ragged else uniform

    def arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {"seq_lens": np.array(self.lens, np.int32)}
        offsets = np.cumsum([0, *self.counts], dtype=np.int32)
        if self._ragged:
            arguments |= {"q_offsets": offsets, "max_q_len": self._most}
        if self._draft:
            sees = np.ones((math.prod(self.leading), self._most), bool)  # Bits past a count must be ignored.
            for first, count, tree in zip(offsets, self.counts, self.trees, strict=False):
                sees[first : first + count, :count] = tree
            arguments["draft_mask"] = pack_mask(sees.reshape(*self.leading, self._most))
        return arguments


@dataclass
class Paging:
    """The pages are shuffled. Page 0 and the table's spare entries are never used."""

    table: np.ndarray | None
    pages: int
    page_size: int

    @classmethod
    def shuffled(cls, rng: np.random.Generator, lens: Sequence[int], page_size: int | None) -> "Paging":
        if page_size is None:
            return cls(None, len(lens), max(lens) + 3)
        counts = [ceil_div(length, page_size) for length in lens]
        ids = iter(rng.permutation(sum(counts)) + 1)
        table = np.full((len(lens), max(counts) + 1), -1, np.int32)
        for row, count in zip(table, counts, strict=True):
            row[:count] = [next(ids) for _ in range(count)]
        return cls(table, sum(counts) + 1, page_size)

    def cache(self, rng: np.random.Generator, live: Sequence[range], row: Sequence[int], dtype: str) -> np.ndarray:
        """[pages, page_size, *row], holding values at each sequence's live tokens. `stored` packs it."""
        dtype = dtype if dtype in dtypes.NUMPY else "float32"
        cache = poison((self.pages, self.page_size, *row), dtypes.NUMPY[dtype])
        for sequence, tokens in enumerate(live):
            at = locate(self.table, self.page_size, sequence, np.array(tokens, int))
            cache[at] = random_values(rng, (len(tokens), *row), dtype)
        return cache


def stored(side: str, cache: np.ndarray, kv_dtype: str) -> dict[str, Any]:
    """The arguments that hold a cache of "k", "v" or "kv". Packed groups get scales of many sizes."""
    if kv_dtype not in (RECORDS, NVFP4):
        return {f"{side}_cache": cache}
    group = RECORD_GROUP if kv_dtype == RECORDS else NVFP4_BLOCK
    varied = cache * np.resize(np.array([0.6, 1.3, 0.2], np.float32).repeat(group), cache.shape[-1])
    if kv_dtype == RECORDS:
        return {"kv_cache": pack_records(varied), "kv_dtype": kv_dtype}
    data, scales = pack_nvfp4(varied / unit_of(kv_dtype))
    return {f"{side}_cache": data, f"{side}_block_scales": scales, "kv_dtype": kv_dtype}


def held(arguments: dict[str, Any], side: str) -> np.ndarray:
    """Gives the numbers in a cache, without its scale."""
    cache, kv_dtype = arguments[f"{side}_cache"], arguments.get("kv_dtype")
    if kv_dtype == RECORDS:
        return unpack_records(cache)[..., : arguments["q"].shape[-1] if "q" in arguments else None]
    return unpack_nvfp4(cache, arguments[f"{side}_block_scales"]) if kv_dtype == NVFP4 else cache


def locate(
    table: np.ndarray | None, page_size: int, sequence: int | np.ndarray, tokens: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the tokens' pages, and their offsets in them."""
    if table is None:
        return np.broadcast_to(sequence, tokens.shape), tokens
    return table[sequence, tokens // page_size], tokens % page_size


def query_rows(shape: Sequence[int], q_offsets: np.ndarray | None, sequence: int) -> tuple[slice | int, ...]:
    """Indexes a sequence's queries, keeping one axis for them, in any array with q's leading axes."""
    if q_offsets is not None:
        return (slice(q_offsets[sequence], q_offsets[sequence + 1]),)
    return (slice(sequence, sequence + 1),) if len(shape) == 3 else (sequence, slice(None))


def attention_error(got: tuple[np.ndarray, np.ndarray], want: tuple[np.ndarray, np.ndarray]) -> float:
    """The relative error of the output's worst row, or infinity where the log-sum-exp is off."""
    lse_agrees = np.allclose(got[1], want[1], rtol=1e-5, atol=LSE_TOLERANCE, equal_nan=True)
    return relative_error(got[0], want[0]) if lse_agrees else np.inf
