"""What the harness needs to know about a workload."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

import xqajit

Inputs = dict[str, Any]
Run = Callable[[], Any]  # gives what the workload's `error` takes
OURS = "xqajit"
PEER_TOLERANCE = 0.1  # some peers compute in fp8


class Refused(Exception):
    """A contender does not offer what the workload needs."""


@dataclass(frozen=True)
class Workload(ABC):
    name: str

    @property
    @abstractmethod
    def bytes_moved(self) -> int:
        """The least that a kernel must read and write."""

    @property
    def flops(self) -> int | None:
        return None

    @property
    def cached_tokens(self) -> int:
        """Also those that the kernel does not read."""
        return 0

    @abstractmethod
    def small(self) -> Self:
        """The same kernel on so little data that the emulator can run it."""

    @abstractmethod
    def halved(self) -> Self:
        """The same kernel on about half the data, for the simulator."""

    @property
    @abstractmethod
    def size(self) -> str:
        """In words, for the reader of a halved case's times."""

    @abstractmethod
    def inputs(self) -> Inputs:
        """Random tensors on torch's default device."""

    @abstractmethod
    def error(self, inputs: Inputs, out: torch.Tensor) -> float:
        """The relative error of a result's worst row against float64."""

    @abstractmethod
    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run: ...

    def alternatives(self) -> dict[str, Callable[[Inputs, xqajit.Engine], Run]]:
        """Other ways to do it with xqajit."""
        return {}

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {}


def describe_lengths(lengths: Sequence[int]) -> str:
    return f"{len(lengths)} × {'' if len(set(lengths)) == 1 else 'up to '}{max(lengths):,}"


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float32 if dtype == torch.float32 else torch.bfloat16).to(dtype)


def unwritten(like: torch.Tensor, last_axis: int | None = None) -> torch.Tensor:
    """The result for an fp8 q is bfloat16."""
    dtype = torch.bfloat16 if like.itemsize == 1 else like.dtype
    return like.new_full((*like.shape[:-1], last_axis or like.shape[-1]), torch.nan, dtype=dtype)


def relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    """Of the worst row. One norm over all would hide a long sequence's, whose values are small."""
    return float(((got.double() - want).norm(dim=-1) / want.norm(dim=-1)).nan_to_num(torch.inf, torch.inf).max())


def worst_error(
    out: torch.Tensor | Sequence[torch.Tensor], samples: list[int], expected: Callable[[int], torch.Tensor]
) -> float:
    """Samples along the first axis are compared, and all the rest must be finite."""
    if not all(part.isfinite().all() for part in ([out] if isinstance(out, torch.Tensor) else out)):
        return torch.inf
    return max(relative_error(out[index], expected(index)) for index in set(samples))


def attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float,
    window: int | None = None,
    sinks: Any = None,
    bias: Any = None,
) -> torch.Tensor:
    """Causal attention in float64 on [tokens, heads, size], the queries coming last. `bias` is by distance."""
    behind = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
    hidden = (behind < 0) | (behind >= (window or len(k)))
    heads = []
    for head in range(q.shape[1]):  # one at a time, for memory
        shared = head * k.shape[1] // q.shape[1]
        logits = (scale * q[:, head].double() @ k[:, shared].double().T).masked_fill(hidden, -torch.inf)
        if bias is not None:
            logits += bias[head, behind.clamp(0, bias.shape[1] - 1)]
        total = logits.logsumexp(-1, keepdim=True)
        if sinks is not None:
            total = total.logaddexp(sinks[head].double())
        heads.append((logits - total).exp() @ v[:, shared].double())
    return torch.stack(heads, 1)


def rotate(x: torch.Tensor, positions: torch.Tensor, theta: float) -> torch.Tensor:
    """NeoX rotation of [tokens, heads, size] in float64."""
    low, high = x.double().chunk(2, -1)
    angles = positions[:, None, None] * theta ** -(torch.arange(low.shape[-1], dtype=torch.float64) / low.shape[-1])
    return torch.cat([low * angles.cos() - high * angles.sin(), high * angles.cos() + low * angles.sin()], -1)
