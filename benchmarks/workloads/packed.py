"""Whole prompts packed along one axis, with values narrower than keys, as in MLA's prefill."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Self

import torch

import xqajit
from benchmarks.peers import flashinfer, torch_sdpa
from benchmarks.workloads.base import Inputs, Run, Workload, attend, describe_lengths, normal, unwritten, worst_error
from xqajit.jit.spec import Spec

_SMALL_LENGTHS = 70, 3  # the first prompt still needs the widest row tile


@dataclass(frozen=True)
class Packed(Workload):
    lengths: tuple[int, ...]
    heads: int = 16
    key_size: int = 192
    value_size: int = 128

    def small(self) -> Self:
        return replace(self, lengths=_SMALL_LENGTHS)

    def halved(self) -> Self:
        return replace(self, lengths=tuple(-(-length // 2) for length in self.lengths))

    @property
    def size(self) -> str:
        return describe_lengths(self.lengths)

    @property
    def bytes_moved(self) -> int:
        return 4 * sum(self.lengths) * self.heads * (self.key_size + self.value_size)

    @property
    def flops(self) -> int:
        return sum(length * (length + 1) for length in self.lengths) * self.heads * (self.key_size + self.value_size)

    @property
    def spec(self) -> Spec:
        layout: dict[str, Any] = {"page_size": None, "packed_keys": True, "v_size": self.value_size}
        return xqajit.DecodeSpec(self.key_size, self.heads, self.heads, max_q_len=max(self.lengths), **layout)

    def inputs(self) -> Inputs:
        sizes = {"q": self.key_size, "k": self.key_size, "v": self.value_size}
        tokens = {name: normal(sum(self.lengths), self.heads, size) for name, size in sizes.items()}
        return tokens | {"offsets": torch.tensor([0, *accumulate(self.lengths)], dtype=torch.int32)}

    def error(self, inputs: Inputs, out: torch.Tensor | list[torch.Tensor]) -> float:
        """Separate calls give a list."""

        def expected(index: int) -> torch.Tensor:
            q, k, v = self._prompts(inputs)[index]
            return attend(q, k, v, self.key_size**-0.5)

        results = out if isinstance(out, list) else out.split(list(self.lengths))
        return worst_error(results, list(range(len(self.lengths))), expected)

    def ours(self, inputs: Inputs, engine: xqajit.Engine) -> Run:
        q, k, v, offsets = (inputs[name] for name in ("q", "k", "v", "offsets"))
        packing = {"q_offsets": offsets, "kv_offsets": offsets, "max_q_len": max(self.lengths)}
        return partial(xqajit.decode_attention, q, k, v, None, **packing, out=unwritten(v), engine=engine)

    def peers(self) -> dict[str, Callable[[Inputs], Run]]:
        return {
            "FlashInfer": partial(flashinfer.ragged_prefill, self),
            **{name: partial(self._one_by_one, backend) for name, backend in torch_sdpa.BACKENDS.items()},
        }

    def _prompts(self, inputs: Inputs) -> list[tuple[torch.Tensor, ...]]:
        return list(zip(*(inputs[name].split(list(self.lengths)) for name in "qkv"), strict=True))

    def _one_by_one(self, backend: Any, inputs: Inputs) -> Run:
        """torch's SDPA has no offsets."""
        prompts = ([x.transpose(0, 1)[None] for x in prompt] for prompt in self._prompts(inputs))
        runs = [torch_sdpa.causal(backend, *prompt) for prompt in prompts]
        return lambda: [run()[0].transpose(0, 1) for run in runs]
