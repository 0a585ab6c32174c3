"""What XQAJIT does for each layer of each step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from xqajit.errors import InputError
from xqajit.integrations.serving.calls import Arguments, LayerCall, StepArguments
from xqajit.integrations.serving.kernels import ANY_COUNT, IMAGE_SPANS
from xqajit.integrations.serving.spans import Spans
from xqajit.integrations.vllm.context_parallel import ShardedAttention
from xqajit.integrations.vllm.kernels import CACHE_TYPES
from xqajit.jit.engine import Engine
from xqajit.ops.append import append_kv
from xqajit.ops.attention.launch import LONGEST_SEQUENCE
from xqajit.ops.cache_formats import FORMATS, NVFP4
from xqajit.ops.decode import decode_attention


@dataclass
class Step:
    """vLLM's own buffers, which it refills before it replays a graph. Its wrappers use these names."""

    query_start_loc: Tensor
    max_query_len: int
    seq_lens: Tensor
    block_table: Tensor
    slot_mapping: Tensor
    causal: bool
    mm_prefix_range: Spans | None = None  # Gemma 4 clears it, by this name, for its layers that stay causal
    prefixes: Tensor | None = None

    @cached_property
    def paged(self) -> StepArguments:
        images: Arguments = {}
        if spans := self.mm_prefix_range:
            tables = spans.ahead, self.query_start_loc, self.seq_lens
            images = {"lookahead": spans.most, "variant": IMAGE_SPANS, "variant_args": tables}
        return StepArguments(
            seq_lens=self.seq_lens,
            page_table=self.block_table,
            q_offsets=self.query_start_loc,
            max_q_len=self.max_query_len,
            **images,
        )

    @cached_property
    def sharing(self) -> StepArguments:
        """For the layers without a window. A step with images has a kernel of its own, which takes no prefixes."""
        if self.prefixes is None or self.mm_prefix_range:
            return self.paged
        return StepArguments(**self.paged.values, prefixes=self.prefixes)

    @cached_property
    def packed(self) -> StepArguments:
        # An encoder's graph is captured with shorter requests than it replays, so max_query_len is no bound.
        offsets = self.query_start_loc
        return StepArguments(seq_lens=None, q_offsets=offsets, kv_offsets=offsets, max_q_len=ANY_COUNT)


@dataclass(kw_only=True, eq=False)
class LayerAttention:
    """The methods that vLLM calls. An encoder has no cache, and attends to the step's own keys."""

    engine: Engine
    head_size: int
    scale: float
    kv_cache_dtype: str = "auto"
    is_encoder: bool = False
    fp8_queries: bool = False
    window: int | None = None
    softcap: float | None = None
    sinks: Tensor | None = None
    alibi_slopes: Tensor | None = None
    batch_invariant: bool = False

    def __post_init__(self) -> None:
        self.kv_dtype = None if self.is_encoder else CACHE_TYPES[self.kv_cache_dtype]
        self._per_head = {name: x for name in ("sinks", "alibi_slopes") if (x := getattr(self, name)) is not None}
        self._scales: tuple[Tensor, ...] = ()
        self._sharded: ShardedAttention | None = None
        self._append = LayerCall(self.engine, append_kv, lambda *stored: self._cache(*stored[:3]))
        self._attend = {
            causal: LayerCall(self.engine, decode_attention, partial(self._attention, causal))
            for causal in (False, True)
        }

    def shard(self, gather: Callable[..., Any], combine: Callable[..., Any]) -> None:
        """From now on the cache holds only this rank's part of each sequence."""
        logits = {"scale": self.scale, "softcap": self.softcap}
        self._sharded = ShardedAttention(self.engine, self._cache, logits, gather, combine)

    def process_weights_after_loading(self, act_dtype: torch.dtype) -> None:
        self._scales = ()  # a checkpoint's loader replaces them

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self.is_encoder:
            return
        tokens = slot_mapping.shape[0]
        if key.shape[0] != tokens:  # padded for a piecewise graph
            key, value = key[:tokens], value[:tokens]
        self._append({"k": key, "v": value, "slots": slot_mapping}, self._stored(layer, kv_cache))

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Step | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        """Rows of padding lie outside the offsets, so the kernel zeroes them."""
        if output_scale is not None or output_block_scale is not None:
            raise InputError("output_scale was given, but XQAJIT does not declare fused output quantization")
        if attn_metadata is None:  # vLLM is measuring its memory
            return output.zero_()
        if self._sharded:
            return self._sharded(query, key, value, self._stored(layer, kv_cache), attn_metadata, output)
        attend, per_head = self._attend[attn_metadata.causal], self._per_head.values()
        if self.is_encoder:
            changing = {"q": query, "k_cache": key, "v_cache": value, "out": output}
            return attend(changing, (*per_head,), attn_metadata.packed)
        step = attn_metadata.paged if self.window else attn_metadata.sharing
        return attend({"q": query, "out": output}, (*self._stored(layer, kv_cache), *per_head), step)

    def _stored(self, layer: Any, kv_cache: Tensor) -> tuple[Tensor, ...]:
        if self.kv_dtype and not self._scales:  # a module's buffers are slow to look up
            self._scales = layer._k_scale, layer._v_scale, *([layer._q_scale] if self.fp8_queries else [])
        return kv_cache, *self._scales

    def _cache(self, kv_cache: Tensor, *scales: Tensor) -> Arguments:
        """vLLM's cache is `[blocks, Hkv, block_size, key and value]`, in any physical order."""
        data = kv_cache.view(torch.uint8) if self.kv_dtype else kv_cache
        if self.kv_dtype == NVFP4:
            arrays = _with_block_scales(data, self.head_size)
        else:
            arrays = {"k_cache": data[..., : self.head_size], "v_cache": data[..., self.head_size :]}
        named_scales = dict(zip(("k_scale", "v_scale", "q_scale"), scales, strict=False))
        return arrays | named_scales | {"kv_layout": "HND", "kv_dtype": self.kv_dtype}

    def _attention(self, causal: bool, *own: Tensor) -> Arguments:
        arguments: Arguments = {} if self.is_encoder else self._cache(*own[: 1 + len(self._scales)])
        arguments |= self._per_head
        arguments |= {"scale": self.scale, "window": self.window, "softcap": self.softcap}
        if not causal and self.window:  # it then reaches equally far on both sides
            arguments["lookahead"] = self.window - 1
        elif not causal and self.alibi_slopes is not None:
            arguments["lookahead"] = LONGEST_SEQUENCE
        elif not causal:
            arguments["causal"] = False
        if not self.is_encoder and "causal" not in arguments:
            arguments["fewer_keys"] = True  # vLLM's dummy batches promise no more than FlashAttention needs
        return arguments | {"batch_invariant": self.batch_invariant and "tokens"}  # the batch chunks the prompts


def _with_block_scales(cache: Tensor, head_size: int) -> Arguments:
    """Keys and values alternate on the heads' axis. Each part holds all its tokens' elements, and then their scales."""
    blocks, parts, tokens, _ = cache.shape
    runs = cache.view(blocks, parts, -1).tensor_split([tokens * FORMATS[NVFP4].row_bytes(head_size)], 2)
    elements, scales = (run.unflatten(2, (tokens, -1)) for run in runs)
    keys = {"k_cache": elements[:, ::2], "k_block_scales": scales[:, ::2]}
    return keys | {"v_cache": elements[:, 1::2], "v_block_scales": scales[:, 1::2]}
