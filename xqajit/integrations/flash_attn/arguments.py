"""FlashAttention's arguments, checked and put in our terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypedDict

import torch
from torch import Tensor

from xqajit.errors import InputError
from xqajit.integrations.stand_in_checks import require_scalars
from xqajit.jit.engine import Engine, default_engine
from xqajit.ops import checks

Window = Sequence[int | Tensor | None] | Tensor | None


class Keywords(TypedDict, total=False):
    """What all three calls take by keyword."""

    qv: Tensor | None
    q_v: Tensor | None  # vLLM's name
    q_descale: Tensor | None
    k_descale: Tensor | None
    v_descale: Tensor | None
    attention_chunk: int
    only_qv: bool
    s_aux: Tensor | None
    sinks: Tensor | None  # SGLang's name
    learnable_sink: Tensor | None  # FlashAttention 4's name
    out: Tensor | None
    engine: Engine | None


# They steer FlashAttention's own kernels. Only num_splits=1 promises something about the result.
_HINTS = frozenset(
    (
        *("fa_version", "max_seqlen_k", "min_seqlen_k", "num_splits", "pack_gqa", "rel_bias_prep_cache"),
        *("scheduler_metadata", "sm_margin", "ver"),
    )
)
# Features that we lack. Servers pass them all the same, turned off by None or by these values.
_OFF = {"cp_world_size": 1, "cp_rank": 0, "rel_bias_presheared": False} | dict.fromkeys(
    (
        *("aux_tensor_leading_dims", "aux_tensors", "block_sparse_tensors", "cp_tot_seqused_k", "dynamic_causal"),
        *("gather_kv_indices", "gather_kv_valid_length", "mask_mod", "output_scale"),
        *("aux_scalars", "rel_bias", "score_mod", "sfk", "sfq", "sfv"),
    )
)
_TAKEN = _HINTS | Keywords.__optional_keys__
_SINKS, _QV = frozenset({"s_aux", "sinks", "learnable_sink"}), frozenset({"qv", "q_v"})


@dataclass(frozen=True)
class Options:
    scale: float | None
    scale_counts_qv: bool  # FlashAttention 3's default scale does, and that of vLLM's fork does not
    left: int | None
    right: int | None
    chunk: int | None
    softcap: float | None
    alibi_slopes: Tensor | None
    sinks: Tensor | None
    qv: Tensor | None
    only_qv: bool
    q_descale: Tensor | None
    k_descale: Tensor | None
    v_descale: Tensor | None
    out: Tensor | None
    results: int  # the output, then the log-sum-exp, then dropout's mask
    unsplit: bool  # deterministic modes rely on num_splits=1 for bits that depend on no other token
    engine: Engine

    @classmethod
    def of(
        cls,
        scale: float | None,
        causal: bool,
        window_size: Window,
        softcap: float | None,
        alibi_slopes: Tensor | None,
        results: int,
        keywords: Keywords,
        num_splits: object = None,
    ) -> Self:
        given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
        for name in keywords.keys() - _TAKEN:
            if name not in _OFF:
                raise InputError(f"there is no argument {name!r}")
            if name in given and not (isinstance(given[name], int) and given[name] == _OFF[name]):
                raise InputError(f"{name} is not supported; it must be {_OFF[name]}")
        for name in given.keys() & {"qv", "q_v", "q_descale", "k_descale", "v_descale", "out"}:
            require_tensors(None, **{name: given[name]})
        if not isinstance(engine := given.get("engine") or default_engine(), Engine):
            raise InputError(f"engine={engine!r} must be an xqajit.Engine")
        require_scalars(causal=causal, only_qv=given.get("only_qv"))
        left, right = _window(window_size)
        num_splits = given.get("num_splits", num_splits)
        return cls(
            scale=scale,
            scale_counts_qv="qv" in given,
            left=left,
            right=0 if causal else right,
            chunk=checks.integer("attention_chunk", given.get("attention_chunk", 0), 0) or None,
            softcap=None if softcap is None else checks.real("softcap", softcap) or None,
            alibi_slopes=alibi_slopes,
            sinks=_one_of(given, _SINKS),
            qv=_one_of(given, _QV),
            only_qv=bool(given.get("only_qv")),
            q_descale=given.get("q_descale"),
            k_descale=given.get("k_descale"),
            v_descale=given.get("v_descale"),
            out=given.get("out"),
            results=results,
            unsplit=num_splits is not None and checks.integer("num_splits", num_splits, -1) == 1,
            engine=engine,
        )

    @property
    def is_local(self) -> bool:
        """Tells whether a query's position decides which keys it sees."""
        return (self.left, self.right, self.chunk) != (None, None, None)


def _one_of(given: dict[str, Any], names: frozenset[str]) -> Any:
    found = given.keys() & names
    if len(found) > 1:
        raise InputError(f"{' and '.join(sorted(found))} are names of one argument; give one")
    return given[found.pop()] if found else None


def _window(size: Any) -> tuple[int | None, int | None]:
    match size := _from_host(size):
        case None:
            return None, None
        case [left, right]:
            return _window_end(left), _window_end(right)
    raise InputError(f"window_size={size!r} must be a pair (left, right), with -1 for no limit")


def _window_end(end: Any) -> int | None:
    if end is not None and type(end) is not int:
        end = checks.integer("window_size", _from_host(end), -(2**63), 2**63)
    return None if end is None or end < 0 else min(end, checks.INT_MAX - 1)


def _from_host(size: Any) -> Any:
    if not isinstance(size, Tensor):
        return size
    if not size.is_cpu:
        raise InputError(f"window_size is on {size.device}, and reading it would wait for that; pass two integers")
    return size.tolist()


@dataclass(frozen=True)
class Tokens:
    """Queries or new keys: `[B, S, heads, size]`, or `[total, heads, size]` with offsets."""

    x: Tensor
    offsets: Tensor | None = None
    most: int | None = None

    @classmethod
    def of_queries(cls, q: Tensor, offsets: Tensor | None, most: int | Tensor | None) -> Self:
        require_tensors(4 if offsets is None else 3, q=q)
        if offsets is None:
            return cls(typed(q))  # its shape gives max_seqlen_q
        require_tensors(1, cu_seqlens_q=offsets)
        checked = integers("cu_seqlens_q", offsets, max(len(offsets), 1))
        return cls(typed(q), checked, checks.integer("max_seqlen_q", bound(most, q), 0))

    @property
    def sequences(self) -> int:
        return len(self.x) if self.offsets is None else len(self.offsets) - 1

    @cached_property
    def packed_counts(self) -> Tensor:
        """Returns each sequence's tokens; -1 from the first offset on that decreases or lies outside x."""
        assert self.offsets is not None
        starts, ends = self.offsets[:-1], self.offsets[1:]
        bad = (starts < 0) | (ends < starts) | (ends > len(self.x))
        return torch.where(bad.cumsum(0) == 0, ends - starts, -1)

    def places(self) -> tuple[Tensor, Tensor]:
        """Returns each token's sequence, and its index there, which is negative for a token that belongs to none."""
        rows = torch.arange(len(self.x), device=self.x.device)
        if self.offsets is None:
            indices = torch.arange(self.x.shape[1], device=self.x.device)
            return rows[:, None].expand(self.x.shape[:2]), indices.expand(self.x.shape[:2])
        counts = self.packed_counts
        ends = torch.where(counts < 0, len(self.x), self.offsets[1:])  # in order, whatever the padding
        owners = torch.searchsorted(ends, rows, right=True).clamp(max=self.sequences - 1)
        indices = rows - self.offsets[owners]
        return owners, torch.where(indices < counts[owners], indices, -1)


def require_tensors(axes: int | None, **tensors: object) -> None:
    for name, value in tensors.items():
        if not isinstance(value, Tensor):
            raise InputError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
        if axes is not None and value.ndim != axes:
            raise InputError(f"{name} has shape {list(value.shape)}; in this call it must have {axes} axes")


def require_device(of: Tensor, **tensors: object) -> None:
    """Checks the device of the tensors that torch reads before a kernel of ours has checked them."""
    for name, value in tensors.items():
        if isinstance(value, Tensor) and value.device != of.device:
            raise InputError(f"{name} is on {value.device}, and the call on {of.device}")


def integers(name: str, value: Tensor | None, count: int) -> Tensor | None:
    if value is None:
        return None
    require_tensors(1, **{name: value})
    if value.dtype != torch.int32 or len(value) != count:
        raise InputError(f"{name} is {value.dtype} {list(value.shape)}; it must be torch.int32 [{count}]")
    return value.contiguous()


def bound(longest: int | Tensor | None, packed: Tensor) -> int | None:
    """Returns a bound on the sequences' lengths.

    Models often pass `lengths.max()`. Reading it would wait for the device, and no sequence is longer than all.
    """
    return len(packed) if isinstance(longest, Tensor) else longest


def table(block_table: Tensor | None, page_table: Tensor | None) -> Tensor | None:
    if block_table is not None and page_table is not None:
        raise InputError("block_table and page_table are two names of one argument; give one")
    name, given = ("page_table", page_table) if block_table is None else ("block_table", block_table)
    if given is None:
        return None
    require_tensors(2, **{name: given})
    if given.dtype != torch.int32:
        raise InputError(f"{name} has type {given.dtype}; it must be torch.int32")
    return dense_rows(given)


def typed(x: Tensor) -> Tensor:
    """Views uint8 as e4m3, for which it stands. torch would convert it as integers."""
    return x.view(torch.float8_e4m3fn) if x.dtype == torch.uint8 else x


def dense_rows(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def count_results(return_softmax_lse: bool, return_attn_probs: bool = False, dropout_p: float = 0.0) -> int:
    require_scalars(return_softmax_lse=return_softmax_lse, return_attn_probs=return_attn_probs, dropout_p=dropout_p)
    if dropout_p:
        raise InputError(f"dropout_p={dropout_p} is not supported; xqajit is for inference")
    return 3 if return_attn_probs else 2 if return_softmax_lse else 1


def refuse_gradients(**tensors: object) -> None:
    if torch.is_grad_enabled():
        for name, value in tensors.items():
            if isinstance(value, Tensor) and value.requires_grad:
                raise InputError(f"{name} requires gradients, and xqajit computes none; call under torch.no_grad()")


def refuse_without(missing: str, **dependents: object) -> None:
    for name, value in dependents.items():
        if value is not None:
            raise InputError(f"{name} has no meaning without {missing}")
