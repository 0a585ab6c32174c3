"""Attention over a KV cache: plain, with beams, and with the append fused."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch

import xqajit
from benchmarks.peers import flashinfer, torch_sdpa
from benchmarks.workloads.base import Inputs, Refused, Run, attend, normal, rotate, unwritten, worst_error
from benchmarks.workloads.paged import Paged
from xqajit import dtypes
from xqajit.jit.spec import Spec
from xqajit.ops.cache_formats import FORMATS

XQA_GENERAL, XQA_HOPPER = "XQA mha", "XQA mha_sm90"  # its two kernels, by their files


@dataclass(frozen=True)
class Attention(Paged):
    heads: tuple[int, int] = (32, 8)
    head_size: int = 128
    kv_dtype: torch.dtype = torch.bfloat16
    q_dtype: torch.dtype = torch.bfloat16
    contiguous: bool = False  # we then get the same memory without its table
    window: int | None = None
    sinks: bool = False
    suits_xqa: ClassVar[bool] = True  # a subclass may add what XQA does not compute

    @property
    def stored_as(self) -> str:
        return dtypes.name_of(self.kv_dtype)

    @property
    def tokens_read(self) -> int:
        return sum(min(length, self.window or length) for length in self.lengths)

    @property
    def bytes_moved(self) -> int:
        cache = 2 * self.tokens_read * self.heads[1] * FORMATS[self.stored_as].token_bytes(self.head_size)
        return cache + (self.q_dtype.itemsize + 2) * sum(self.query_counts) * self.heads[0] * self.head_size

    @property
    def flops(self) -> int:
        return 4 * (self.tokens_read if self.queries == 1 else self.visible_pairs) * self.heads[0] * self.head_size

    @property
    def spec(self) -> Spec:
        page_size = None if self.contiguous else self.page_size
        types = dtypes.name_of(self.q_dtype), self.stored_as
        return xqajit.DecodeSpec(self.head_size, *self.heads, *types, page_size=page_size, max_q_len=self.queries)

    def random_queries(self) -> torch.Tensor:
        return normal(len(self.lengths), self.queries, self.heads[0], self.head_size, dtype=self.q_dtype)

    def inputs(self) -> Inputs:
        cache = sum(self.page_counts), self.page_size, self.heads[1], self.head_size
        return self.paging(shuffled=not self.contiguous) | {
            "q": self.random_queries(),
            "k_cache": normal(*cache, dtype=self.kv_dtype),
            "v_cache": normal(*cache, dtype=self.kv_dtype),
            "sinks": 5 + torch.randn(self.heads[0]) if self.sinks else None,  # large enough to show in the result
        }

    def error(self, inputs: Inputs, out: torch.Tensor) -> float:
        def expected(sequence: int) -> torch.Tensor:
            q, k, v = self._sequence(inputs, sequence)
            return attend(q, k, v, self.head_size**-0.5, window=self.window, sinks=inputs["sinks"])

        return worst_error(out.reshape(inputs["q"].shape), self.samples, expected)

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        return partial(xqajit.decode_attention, **self.arguments(inputs), engine=engine)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        paged = flashinfer.batch_prefill if self.queries == max(self.lengths) else flashinfer.batch_decode
        return {
            "FlashInfer XQA": partial(flashinfer.xqa, self),
            "FlashInfer": partial(paged, self),
            **({"FlashInfer trtllm": partial(flashinfer.trtllm, self)} if flashinfer.has_trtllm() else {}),
            **{name: partial(self._dense, backend) for name, backend in torch_sdpa.BACKENDS.items()},
        }

    def _sequence(self, inputs: Inputs, sequence: int) -> list[torch.Tensor]:
        return [inputs["q"][sequence], *(self.tokens(inputs, cache, sequence) for cache in ("k_cache", "v_cache"))]

    def arguments(self, inputs: Inputs) -> dict[str, Any]:
        arguments = {name: value for name, value in inputs.items() if name != "used_pages"}
        if self.contiguous:
            shape = len(self.lengths), -1, self.heads[1], self.head_size
            arguments |= {"page_table": None} | {cache: inputs[cache].view(shape) for cache in ("k_cache", "v_cache")}
        return arguments | {"window": self.window, "out": unwritten(inputs["q"])}

    def _dense(self, backend: Any, inputs: Inputs) -> Run:
        if len(set(self.lengths)) > 1 or self.kv_dtype.itemsize == 1 or self.window or self.sinks:
            raise Refused("it has no ragged lengths, fp8, window or sinks")
        run = torch_sdpa.causal(backend, *self._dense_copy(inputs))
        return lambda: run().transpose(1, 2)

    def _dense_copy(self, inputs: Inputs) -> list[torch.Tensor]:
        """q, k and v as [batch, heads, tokens, size]."""
        sequences = [self._sequence(inputs, sequence) for sequence in range(len(self.lengths))]
        return [torch.stack([part.transpose(0, 1) for part in parts]) for parts in zip(*sequences, strict=True)]


@dataclass(frozen=True)
class ServerStep(Attention):
    """Decodes as a server passes them: with `q_offsets`, and a table as wide as the model's context."""

    table_tokens: int = 32 * 1024

    def arguments(self, inputs: Inputs) -> dict[str, Any]:
        arguments = super().arguments(inputs)
        offsets = self.queries * torch.arange(len(self.lengths) + 1, dtype=torch.int32, device=inputs["q"].device)
        flat = {name: arguments[name].flatten(0, 1) for name in ("q", "out")}
        return arguments | flat | {"q_offsets": offsets, "max_q_len": self.queries}


@dataclass(frozen=True)
class Beams(Attention):
    """Past the prompt, a request's beams read each other's tokens in a random order."""

    width: int = 4
    prompt: int = 0
    suits_xqa = False

    def small(self) -> Self:
        return replace(self, lengths=(70,) * self.width, prompt=50)

    def halved(self) -> Self:
        return replace(self, lengths=tuple(length // 2 for length in self.lengths), prompt=self.prompt // 2)

    @property
    def tokens_read(self) -> int:
        return sum(self.lengths) - self.prompt * len(self.lengths) // self.width * (self.width - 1)

    @property
    def flops(self) -> int:
        return 4 * self.visible_pairs * self.heads[0] * self.head_size

    @property
    def spec(self) -> Spec:
        return xqajit.DecodeSpec(self.head_size, *self.heads, beam_width=self.width)

    def inputs(self) -> Inputs:
        requests = len(self.lengths) // self.width
        return super().inputs() | {
            "beam_indices": torch.rand(requests, self.width, self.lengths[0]).argsort(1).int().contiguous(),
            "prompt_lens": torch.full((requests,), self.prompt, dtype=torch.int32),
        }

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {}

    def _sequence(self, inputs: Inputs, sequence: int) -> list[torch.Tensor]:
        request, beam = divmod(sequence, self.width)
        beams, positions = range(sequence - beam, sequence - beam + self.width), torch.arange(self.lengths[0])
        sources = inputs["beam_indices"][request, beam].long() * (positions >= self.prompt)
        k, v = (torch.stack([self.tokens(inputs, cache, own) for own in beams]) for cache in ("k_cache", "v_cache"))
        return [inputs["q"][sequence], k[sources, positions], v[sources, positions]]


@dataclass(frozen=True)
class Append(Attention):
    """A whole decode step: rotate q and k, store k and v, and attend."""

    theta: float = 500000.0
    suits_xqa = False

    @property
    def spec(self) -> Spec:
        return xqajit.DecodeSpec(self.head_size, *self.heads, rope_style="neox")

    def inputs(self) -> Inputs:
        inputs = super().inputs()
        k_new = inputs["q"][:, :, :: self.heads[0] // self.heads[1]] / 2  # so that the new token carries weight
        return inputs | {"k_new": k_new.contiguous(), "v_new": normal(*k_new.shape)}

    def alternatives(self) -> dict[str, Callable[[Inputs, xqajit.Engine], Run]]:
        return {"xqajit, separate": self._separate}

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {}

    def _sequence(self, inputs: Inputs, sequence: int) -> list[torch.Tensor]:
        (q, k, v), last = super()._sequence(inputs, sequence), inputs["seq_lens"][sequence : sequence + 1] - 1
        k = torch.cat([k[:-1].double(), rotate(inputs["k_new"][sequence], last, self.theta)])
        return [rotate(q, last, self.theta), k, torch.cat([v[:-1], inputs["v_new"][sequence]])]

    def arguments(self, inputs: Inputs) -> dict[str, Any]:
        caches = {cache: inputs[cache].clone() for cache in ("k_cache", "v_cache")}  # none finds another's append done
        return super().arguments(inputs) | caches | {"rope": xqajit.Rope(self.head_size, self.theta)}

    def _separate(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        arguments = self.arguments(inputs)
        q, k, v = (arguments.pop(name)[:, 0] for name in ("q", "k_new", "v_new"))
        rope, rotated, last = arguments.pop("rope"), unwritten(inputs["q"]), inputs["seq_lens"].long() - 1
        pages = inputs["page_table"].gather(1, last[:, None] // self.page_size)[:, 0]
        slots, flat = pages * self.page_size + last % self.page_size, rotated[:, 0]
        caches = arguments["k_cache"], arguments["v_cache"]

        def run() -> torch.Tensor:
            xqajit.apply_rope(q, last, rope, out=flat, engine=engine)
            xqajit.append_kv(k, v, *caches, slots, rope=rope, positions=last, engine=engine)
            return xqajit.decode_attention(rotated, **arguments, engine=engine)

        return run
