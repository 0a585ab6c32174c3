"""The recurrent layers and their convolution, on sequences of one length."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch.nn import functional

import xqajit
from benchmarks.peers import fla
from benchmarks.workloads.base import Inputs, Run, Workload, describe_lengths, normal, worst_error


@dataclass(frozen=True)
class _Stateful(Workload):
    batch: int
    length: int

    def halved(self) -> Self:
        return replace(self, length=self.length // 2) if self.length > 1 else replace(self, batch=self.batch // 2)

    @property
    def size(self) -> str:
        return describe_lengths([self.length] * self.batch)

    def _bound(self, function: Callable[..., torch.Tensor], inputs: Inputs, **options: object) -> Run:
        return partial(function, **inputs | {"state": inputs["state"].clone()}, **options)


@dataclass(frozen=True)
class _Recurrence(_Stateful):
    heads: tuple[int, int]  # of the keys, and of the state
    sizes: tuple[int, int]  # of a key, and of a value

    def small(self) -> Self:
        return replace(self, batch=2, length=min(self.length, 20), heads=(2 * self.heads[0] // self.heads[1] or 1, 2))

    def _bytes(self, gate_bytes: int) -> int:
        """`gate_bytes` are those of one token and head. The state is float32, and goes in and out."""
        (key_heads, heads), (keys, values) = self.heads, self.sizes
        per_token = 4 * key_heads * keys + heads * (4 * values + gate_bytes)
        return self.batch * (self.length * per_token + 8 * heads * keys * values)

    def _tokens(self) -> tuple[torch.Tensor, ...]:
        """Returns queries, keys and values."""
        shapes = [(self.heads[0], self.sizes[0])] * 2 + [(self.heads[1], self.sizes[1])]
        return tuple(normal(self.batch, self.length, *shape) for shape in shapes)

    def _log_decays(self, *channels: int) -> torch.Tensor:
        return torch.randn(self.batch, self.length, self.heads[1], *channels).sub_(3).exp_().neg_()

    @abstractmethod
    def _expected(self, own: Inputs) -> torch.Tensor:
        """Takes the float64 arrays of one head of one sequence."""

    def error(self, inputs: Inputs, out: torch.Tensor) -> float:
        """A row is small wherever q·k happens to be, so none is measured against less than its head's mean."""
        errors = []
        for index in 0, -1:
            own = {name: _of_head(name, x, index).double() for name, x in inputs.items()}
            want = self._expected(own)
            sizes = want.norm(dim=-1)
            errors.append(((out[index, :, index].double() - want).norm(dim=-1) / sizes.maximum(sizes.mean())).max())
        return float(max(errors)) if out.isfinite().all() else torch.inf

    def _fla(self, name: str, prepare: Callable[..., Run]) -> dict[str, Callable[[Inputs], Run]]:
        kernels = {"fla recurrent": "fused_recurrent", **({"fla chunked": "chunk"} if self.length > 1 else {})}
        return {contender: partial(prepare, name, kernel) for contender, kernel in kernels.items()}


def _of_head(name: str, x: torch.Tensor, index: int) -> torch.Tensor:
    """The first or last head of the first or last sequence. A parameter has no axis of sequences."""
    return x[index] if x.ndim < 3 else x[index, index] if name == "state" else x[index, :, index]


def _recur(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    decay: torch.Tensor,
    state: torch.Tensor,
    beta: torch.Tensor | None = None,
    bonus: torch.Tensor | None = None,
) -> torch.Tensor:
    results = []
    for token, new in enumerate(v):
        before, state = state, decay[token].reshape(-1, 1) * state
        update = k[token, :, None] * (new if beta is None else beta[token] * (new - k[token] @ state))
        state = state + update
        results.append(q[token] @ (state if bonus is None else before + bonus[:, None] * update))
    return torch.stack(results)


@dataclass(frozen=True)
class DeltaNet(_Recurrence):
    heads: tuple[int, int] = (8, 32)
    sizes: tuple[int, int] = (128, 128)
    by_channel: bool = False

    @property
    def bytes_moved(self) -> int:
        return self._bytes(4 + 4 * (self.sizes[0] if self.by_channel else 1))

    def inputs(self) -> Inputs:
        return dict(zip("qkv", self._tokens(), strict=True)) | {
            "g": self._log_decays(*self.sizes[: self.by_channel]),
            "beta": torch.rand(self.batch, self.length, self.heads[1]),
            "state": torch.randn(self.batch, self.heads[1], *self.sizes),
        }

    def _expected(self, own: Inputs) -> torch.Tensor:
        q, k = (functional.normalize(own[name], dim=-1) for name in "qk")
        return _recur(q * self.sizes[0] ** -0.5, k, own["v"], own["g"].exp(), own["state"], own["beta"])

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        return self._bound(xqajit.gated_delta_rule, inputs, normalize=True, engine=engine)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return self._fla("kda" if self.by_channel else "gated_delta_rule", fla.delta_rule)


@dataclass(frozen=True)
class Mamba2(_Recurrence):
    heads: tuple[int, int] = (8, 64)
    sizes: tuple[int, int] = (128, 64)

    @property
    def bytes_moved(self) -> int:
        return self._bytes(4)

    def inputs(self) -> Inputs:
        return dict(zip("cbx", self._tokens(), strict=True)) | {
            "dt": torch.randn(self.batch, self.length, self.heads[1]) - 2,
            "a": -torch.rand(self.heads[1]) / 2,
            "state": torch.randn(self.batch, self.heads[1], *self.sizes[::-1]),
        }

    def _expected(self, own: Inputs) -> torch.Tensor:
        step = functional.softplus(own["dt"])
        return _recur(own["c"], own["b"], own["x"] * step[:, None], (step * own["a"]).exp(), own["state"].T)

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        return self._bound(xqajit.mamba2, inputs, engine=engine)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return self._fla("simple_gla", fla.mamba2)


@dataclass(frozen=True)
class Rwkv6(_Recurrence):
    """Without the bonus it is gated linear attention."""

    heads: tuple[int, int] = (32, 32)
    sizes: tuple[int, int] = (64, 64)
    bonus: bool = True

    @property
    def bytes_moved(self) -> int:
        return self._bytes(4 * self.sizes[0])

    def inputs(self) -> Inputs:
        bonus = {"u": normal(self.heads[1], self.sizes[0])} if self.bonus else {}
        state = torch.randn(self.batch, self.heads[1], *self.sizes)
        decays = self._log_decays(self.sizes[0]).exp_()
        return dict(zip("rkv", self._tokens(), strict=True)) | bonus | {"w": decays, "state": state}

    def _expected(self, own: Inputs) -> torch.Tensor:
        return _recur(own["r"], own["k"], own["v"], own["w"], own["state"], bonus=own.get("u"))

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        function = xqajit.wkv6 if self.bonus else partial(xqajit.gated_linear_attention, scale=1.0)
        return self._bound(function, inputs, engine=engine)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return self._fla("rwkv6" if self.bonus else "gla", fla.rwkv6)


@dataclass(frozen=True)
class Convolution(_Stateful):
    channels: int = 8192
    width: int = 4

    def small(self) -> Self:
        return replace(self, batch=2, length=min(self.length, 40), channels=256)

    @property
    def bytes_moved(self) -> int:
        return 2 * self.channels * (2 * self.batch * (self.length + self.width - 1) + self.width)

    def inputs(self) -> Inputs:
        return {
            "x": normal(self.batch, self.length, self.channels),
            "weight": normal(self.channels, self.width),
            "state": normal(self.batch, self.width - 1, self.channels),
        }

    def error(self, inputs: Inputs, out: torch.Tensor) -> float:
        def expected(sequence: int) -> torch.Tensor:
            x, weight = torch.cat([inputs["state"][sequence], inputs["x"][sequence]]), inputs["weight"].double()
            return functional.silu(sum(x[i : i + self.length] * weight[:, i] for i in range(self.width)))  # type: ignore[arg-type]

        return worst_error(out, [0, self.batch - 1], expected)

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        return self._bound(xqajit.causal_conv1d, inputs, engine=engine)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {"fla": fla.convolution}
