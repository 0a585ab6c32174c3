"""Gives each of a model's attention layers its implementation, and loads their kernels. It refuses the others."""

from typing import Any

import torch
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool
from torch import Tensor

from xqajit.errors import SpecError
from xqajit.integrations.sglang.layer import (
    ExpandedAttention,
    LatentAttention,
    PagedAttention,
    Setting,
    is_causal,
    window_of,
)

Attention = PagedAttention | LatentAttention | ExpandedAttention
# A layer's attributes that change its result, with the only value that we serve.
_FIXED = {
    "is_cross_attention": False,
    "pos_encoding_mode": "NONE",
    "logit_capping_method": "tanh",
    "xai_temperature_len": -1,
    "window_anchor_at_start": False,
    "out_dtype": None,
}


class Layers(dict[Any, Attention]):
    def __init__(self, runner: Any, setting: Setting) -> None:
        self._setting, self._router, self._device = setting, runner.token_to_kv_pool.layer_router, runner.device
        self._scales: dict[int, tuple[Tensor, ...]] = {}
        cached = set(self._router.layer_ids())  # Some hybrids' recurrent layers are a RadixAttention too.
        self._add([x for x in runner.model.modules() if isinstance(x, RadixAttention) and x.layer_id in cached])

    def __missing__(self, layer: Any) -> Attention:
        """A model may keep a layer outside its modules."""
        self._add([layer])
        return self[layer]

    def _add(self, layers: list[Any]) -> None:
        specs = []
        for layer in layers:
            cache = self._router.layer(layer.layer_id).view
            self[layer] = self._attention(layer, cache)
            specs += self[layer].specs(cache.dtype)
        self._setting.engine.preload(dict.fromkeys(specs))

    def _attention(self, layer: Any, cache: Any) -> Attention:
        for name, served in _FIXED.items():
            if (value := getattr(layer, name)) != served:
                raise SpecError(f"layer {layer.layer_id} has {name}={value!r}, which xqajit does not serve in SGLang")
        in_window_pool = self._router.plays(layer.layer_id, IdSpaceKind.SLIDING_WINDOW)
        # A subclass stores its tokens in another way, or keeps more beside them, as a sparse model's does.
        if type(cache) is MHATokenToKVPool:
            return PagedAttention(self._setting, layer, in_window_pool, self._scales_of(layer, cache))
        if type(cache) is not MLATokenToKVPool:
            raise SpecError(f"xqajit does not serve the cache that SGLang gives this model, a {type(cache).__name__}")
        if in_window_pool or window_of(layer) or layer.logit_cap or not is_causal(layer):
            raise SpecError(f"layer {layer.layer_id} is MLA, which xqajit serves only causal, with no window or cap")
        is_absorbed = layer.qk_head_dim == cache.kv_cache_dim and layer.tp_k_head_num == 1
        return (LatentAttention if is_absorbed else ExpandedAttention)(self._setting, layer)

    def _scales_of(self, layer: Any, cache: Any) -> tuple[Tensor, ...]:
        """A layer that reads an earlier one's cache has its number, and needs its scales."""
        given = (layer.k_scale, layer.v_scale) if cache.dtype.itemsize == 1 and layer.k_scale is not None else ()
        scales = tuple(torch.as_tensor(scale, dtype=torch.float32, device=self._device).detach() for scale in given)
        return self._scales.setdefault(layer.layer_id, scales)
