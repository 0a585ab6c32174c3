"""Edge cases of sdpa."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xqajit import dtypes
from xqajit.ops.attention.samples import SPLIT_TOKENS, attention_error, on_many_sms, random_values
from xqajit.ops.cases import TOLERANCE, Case, poison
from xqajit.ops.sdpa.reference import sdpa_reference
from xqajit.ops.sdpa.spec import SdpaSpec
from xqajit.ops.variant.reference import sample_arguments


def cases(spec: SdpaSpec) -> Iterator[Case]:
    count = 19 if spec.why_scalar else spec.case_queries
    yield build(spec, "a ragged last tile", 1, count, 141)
    yield build(spec, "causal, window and cap", 2, count, count + 40, causal="bottom_right", window=33, softcap=4.0)
    if not spec.why_scalar:  # that kernel never splits
        yield on_many_sms(build(spec, "split and merged", 1, count, count + SPLIT_TOKENS))


def build(spec: SdpaSpec, name: str, batch: int, count: int, length: int, seed: int = 0, **options: Any) -> Case:
    rng, shape = np.random.default_rng(seed), spec.shape()

    def tokens(heads: int, number: int, size: int) -> np.ndarray:
        """Returns random tokens that are followed in memory by poison."""
        padded = poison((batch, heads, number + 3, size), dtypes.NUMPY[spec.dtype])
        padded[:, :, :number] = random_values(rng, (batch, heads, number, size), spec.dtype)
        return padded[:, :, :number]

    arguments: dict[str, Any] = {
        "q": tokens(spec.num_q_heads, count, shape.key_size),
        "k": tokens(spec.num_kv_heads, length, shape.key_size).swapaxes(1, 1 + (options.get("key_format") == "BSHd")),
        "v": tokens(spec.num_kv_heads, length, shape.value_size),
        "out": poison((batch, spec.num_q_heads, count, shape.value_size), dtypes.NUMPY[spec.dtype]),
    }
    moved = sum(array.nbytes for array in arguments.values())
    if shape.mask_dtype:
        axes = [size if rng.random() < 0.6 else 1 for size in (batch, spec.num_q_heads, count)]
        added = random_values(rng, (*axes, length), "float32")
        added[added < -1] = -np.inf
        arguments["mask"] = added > -0.5 if shape.mask_dtype == "bool" else added.astype(dtypes.NUMPY[shape.mask_dtype])
    arguments |= {"family": spec.family, "return_lse": True}
    arguments |= sample_arguments(rng, spec.variant, spec.variant_args) | options
    return Case(name, arguments, _error, TOLERANCE[spec.dtype], moved)


def _error(result: Any, arguments: dict[str, Any]) -> float:
    return attention_error(result, sdpa_reference(**arguments))
