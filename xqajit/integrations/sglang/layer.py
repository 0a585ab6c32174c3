"""What the backend does for each layer of each step.

`layer` is SGLang's RadixAttention, `batch` its ForwardBatch, and `stored` the layer's part of its cache.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from xqajit.errors import InputError
from xqajit.integrations.serving.calls import Arguments, LayerCall, joining_parts
from xqajit.integrations.serving.kernels import ANY_COUNT, Kernels
from xqajit.integrations.sglang.images import ImageLayers
from xqajit.integrations.sglang.step import Reach, Step
from xqajit.jit.engine import Engine
from xqajit.jit.spec import Spec
from xqajit.ops.append import append_kv, append_mla
from xqajit.ops.decode import decode_attention
from xqajit.ops.mla import mla_decode

_decode_parts = joining_parts(mla_decode)


@dataclass(frozen=True)
class Setting:
    """What a model's layers have in common."""

    engine: Engine
    kernels: Kernels
    page_size: int
    chunk: int | None = None
    image_layers: ImageLayers = None

    def options(self, layer: Any) -> Arguments:
        # The rest of the batch and the radix cache decide where a prompt is cut, so each token must be invariant.
        invariance = self.kernels.batch_invariant and "tokens"
        return {"scale": float(layer.scaling), "batch_invariant": invariance}


def window_of(layer: Any) -> int | None:
    """SGLang counts the keys before a query's own."""
    return layer.sliding_window_size + 1 if (layer.sliding_window_size or -1) > 0 else None


def is_causal(layer: Any) -> bool:
    return layer.attn_type.value == "decoder"


class PagedAttention:
    """A layer with ordinary heads. `scales` are those of an fp8 cache, if the checkpoint has any."""

    OPTIONS = frozenset({"sinks"})

    def __init__(self, setting: Setting, layer: Any, in_window_pool: bool, scales: tuple[Tensor, ...]) -> None:
        self._setting, self._scales = setting, scales
        self._heads, self._size, self._v_size = layer.tp_q_head_num, layer.qk_head_dim, layer.v_head_dim
        self._kv_heads = layer.tp_k_head_num
        window, chunk = window_of(layer), setting.chunk if layer.use_irope else None
        sees_images = setting.image_layers == "all" or (setting.image_layers == "windowed" and window is not None)
        self._reach = Reach(in_window_pool, not window and not chunk, sees_images)
        options = setting.options(layer) | {"window": window, "chunk": chunk, "softcap": layer.logit_cap or None}
        if not is_causal(layer):  # A window then reaches equally far on both sides.
            options |= {"lookahead": window - 1} if window else {"causal": False}
        self._append = LayerCall(setting.engine, append_kv, self._cache)
        self._attend = LayerCall(setting.engine, decode_attention, lambda *own: self._cache(*own) | options)

    def specs(self, kv_dtype: Any) -> list[Spec]:
        kernels, reach = self._setting.kernels, self._reach
        kernels = replace(kernels, image_spans=reach.sees_images, prefixes=kernels.prefixes and reach.sees_all)
        return kernels.paged(self._heads, self._kv_heads, self._size, self._v_size, kv_dtype, self._setting.page_size)

    def __call__(
        self, q: Tensor, k: Any, v: Any, batch: Any, step: Step, stored: Any, saves: bool, sinks: Tensor | None = None
    ) -> Tensor:
        own = *stored.kv(), *self._scales
        if saves and k is not None:
            k, v, slots = _new_tokens(k, v, step.window_slots if self._reach.in_window_pool else batch.out_cache_loc)
            self._append({"k": k, "v": v, "slots": slots}, own)
        changing = {"q": q.reshape(-1, self._heads, self._size)}
        if sinks is not None:
            changing["sinks"] = sinks
        if batch._attn_output is not None:
            changing["out"] = batch._attn_output.view(-1, self._heads, self._v_size)
        return self._attend(changing, own, step.paged(self._reach)).flatten(1)

    def _cache(self, k: Tensor, v: Tensor, k_scale: Tensor | None = None, v_scale: Tensor | None = None) -> Arguments:
        """A cache is `[slots, Hkv, D]`, or with SGLANG_USE_HND_KVCACHE `[pages, Hkv, page_size, D]`."""
        k, v = (x.transpose(1, 2) if x.ndim == 4 else x.unflatten(0, (-1, self._setting.page_size)) for x in (k, v))
        return {"k_cache": k, "v_cache": v, "k_scale": k_scale, "v_scale": v_scale}


class LatentAttention:
    """MLA with absorbed weights. SGLang's prefill writes and reads an fp8 cache without a scale, so this has none."""

    OPTIONS = frozenset({"q_rope", "k_rope"})
    _REACH = Reach(in_window_pool=False, sees_all=True)

    def __init__(self, setting: Setting, layer: Any) -> None:
        self._setting, self._heads = setting, layer.tp_q_head_num
        self._size, self._v_size = layer.qk_head_dim, layer.v_head_dim
        options = setting.options(layer) | {"v_size": self._v_size}
        self._append = LayerCall(setting.engine, append_mla, self._cache)
        self._attend = LayerCall(setting.engine, _decode_parts, lambda cache: self._cache(cache) | options)

    def specs(self, kv_dtype: Any) -> list[Spec]:
        return self._setting.kernels.latent(self._heads, self._size, self._v_size, kv_dtype, self._setting.page_size)

    def __call__(
        self,
        q: Tensor,
        k: Any,
        v: Any,
        batch: Any,
        step: Step,
        stored: Any,
        saves: bool,
        q_rope: Tensor | None = None,
        k_rope: Tensor | None = None,
    ) -> Tensor:
        """A model passes the rotary parts either apart, or at the ends of q and k."""
        own = (stored.key(),)
        if saves and k is not None:
            if k_rope is None:
                k, k_rope = k[..., : self._v_size], k[..., self._v_size :]
            k, k_rope, slots = _new_tokens(k.flatten(1), k_rope.flatten(1), batch.out_cache_loc)
            self._append({"latent": k, "k_rope": k_rope, "slots": slots}, own)
        changing = {"q": self._by_head(q)}
        if q_rope is not None:
            changing["q_rope"] = self._by_head(q_rope)
        if batch._attn_output is not None:
            changing["out"] = batch._attn_output.view(-1, self._heads, self._v_size)
        return self._attend(changing, own, step.paged(self._REACH)).flatten(1)

    def _by_head(self, x: Tensor) -> Tensor:
        return x if x.ndim == 3 else x.unflatten(1, (self._heads, -1))

    def _cache(self, cache: Tensor) -> Arguments:
        return {"kv_cache": cache.flatten(1).unflatten(0, (-1, self._setting.page_size))}


class ExpandedAttention:
    """MLA's prefill, on ordinary heads that the model has expanded from the latents. The model writes the cache."""

    OPTIONS = frozenset[str]()

    def __init__(self, setting: Setting, layer: Any) -> None:
        self._kernels, self._heads = setting.kernels, layer.tp_q_head_num
        self._size, self._v_size = layer.qk_head_dim, layer.v_head_dim
        options = setting.options(layer) | {"seq_lens": None, "max_q_len": ANY_COUNT}
        self._causal = LayerCall(setting.engine, decode_attention, lambda: options)
        self._context = LayerCall(setting.engine, decode_attention, lambda: options | {"causal": False})

    def specs(self, kv_dtype: Any) -> list[Spec]:
        if self._kernels.batch_invariant:  # SGLang then takes the absorbed path for every token.
            return []
        return self._kernels.packed(self._heads, self._heads, self._size, self._v_size)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, batch: Any, step: Step, stored: Any, saves: bool) -> Any:
        """The keys are one chunk of the cached context, all of each sequence, or only the new tokens."""
        if saves:
            raise InputError("the model asks xqajit to store expanded heads in a cache of latents")
        if batch.attn_attend_prefix_cache:
            attend, keys = self._context, batch.prefix_chunk_cu_seq_lens[batch.prefix_chunk_idx]
        else:
            attend, keys = self._causal, step.key_offsets if batch.mha_one_shot else step.q_offsets
        q = q.reshape(-1, self._heads, self._size)
        changing = {"q": q, "k_cache": k, "v_cache": v, "q_offsets": step.q_offsets, "kv_offsets": keys}
        if not batch.mha_return_lse:
            return attend(changing)
        lse = q.new_empty(q.shape[:2], dtype=torch.float32)
        return attend(changing | {"lse": lse}), lse


def _new_tokens(first: Tensor, second: Tensor, slots: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Either the tokens or their slots may be padded."""
    if first.shape[0] == slots.shape[0]:
        return first, second, slots
    count = min(first.shape[0], slots.shape[0])
    return first[:count], second[:count], slots[:count]
