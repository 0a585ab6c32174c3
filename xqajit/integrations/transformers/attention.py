"""The attention interface: one layer's q, k and v to `decode_attention` or `sdpa`."""

from typing import Any

import torch
from torch import Tensor

import xqajit
from xqajit.errors import InputError
from xqajit.integrations.torch import handle
from xqajit.integrations.transformers import batching
from xqajit.integrations.transformers.masks import Visible

# What models pass on from their own arguments. None of it changes attention beyond what the mask already says.
_PASSED_ALONG = frozenset(
    {
        "cache_position",
        "encoder_attention_mask",
        "encoder_hidden_states",
        "labels",
        "logits_to_keep",
        "mm_token_type_ids",
        "num_items_in_batch",
        "output_hidden_states",
        "output_router_logits",
        "position_ids",
        "return_dict",
        "sliding_window",
        "token_type_ids",
        "use_cache",
    }
)
_BIASED = xqajit.Variant(score=lambda score, b, h, q, k, bias: score + bias[b, h, q, k])
_BIASED_HANDLE = handle(_BIASED)


class Attention:
    def __init__(self, engine: "xqajit.Engine | None") -> None:
        self._engine, self._handle = engine, None if engine is None else handle(engine)

    def __call__(
        self,
        module: torch.nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Visible | Tensor | None,
        dropout: float = 0.0,
        scaling: float | None = None,
        softcap: float | None = None,
        s_aux: Tensor | None = None,
        is_causal: bool | None = None,
        position_bias: Tensor | None = None,
        **others: Any,
    ) -> tuple[Tensor, None]:
        """Computes a layer's attention from [B, H, S, D] arrays, and returns [B, S, H, D]."""
        packing = None
        if batching.is_step(others):
            key, value, packing = batching.unpack_step(module, key, value, others)
            others["position_bias"] = position_bias  # it has no meaning for packed keys
        _refuse_unsupported(dropout, [query, key, value, s_aux, attention_mask, position_bias], others)
        q, k, v = (_prepared(x) for x in (query, key, value))
        options: dict[str, Any] = {"scale": scaling, "softcap": softcap, "sinks": s_aux}
        if packing:  # the offsets say all that a mask could
            tokens = (x[0].transpose(0, 1) for x in (q, k, v))
            return self._launch("decode_attention", *tokens, None, **options, **packing).unsqueeze(0), None

        queries, keys, visible = q.shape[2], k.shape[2], attention_mask
        if position_bias is not None:
            variant = _BIASED_HANDLE if torch.compiler.is_compiling() else _BIASED
            options |= {"variant": variant, "variant_args": [position_bias.expand(*q.shape[:3], keys)]}
        elif isinstance(visible, Visible) and visible.seq_lens is not None and _fits_decode(q, v):
            lens = visible.seq_lens.to(q.device)
            options |= {"kv_layout": "HND", "window": visible.window}
            return self._launch("decode_attention", q.transpose(1, 2), k, v, lens, **options), None

        mask = None
        if isinstance(visible, Visible):
            if visible.whole_cache:
                options |= {"causal": "bottom_right", "window": visible.window}
            else:
                mask = visible.as_dense(queries, keys)
        elif visible is not None:  # the caller's own, which says everything
            mask = visible[..., :keys]
        elif getattr(module, "is_causal", True) if is_causal is None else is_causal:
            if 1 < queries < keys:
                raise InputError(f"no mask says where these {queries} causal queries stand among {keys} keys")
            options |= {"causal": "bottom_right", "window": others.get("sliding_window")}
        elif others.get("sliding_window"):
            raise InputError("sliding_window was given for attention that is not causal, with no mask to describe it")
        mask = None if mask is None else _dense_rows(mask.to(q.device))
        return self._launch("sdpa", q, k, v, mask, **options).transpose(1, 2).contiguous(), None

    def _launch(self, name: str, *arrays: Tensor | None, **options: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return getattr(torch.ops.xqajit, name)(*arrays, **options, engine=self._handle)
        return getattr(xqajit, name)(*arrays, **options, engine=self._engine)  # without the dispatcher's cost


def _refuse_unsupported(dropout: float, inputs: list[Any], others: dict[str, Any]) -> None:
    if dropout:
        raise InputError(f"dropout={dropout} is not supported; call model.eval()")
    if torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in inputs):
        raise InputError("xqajit computes no gradients; run the model under torch.no_grad() or torch.inference_mode()")
    for name, value in others.items():
        if name not in _PASSED_ALONG and value is not None and value is not False:
            raise InputError(f'attn_implementation="xqajit" does not support {name}; use "eager"')


def _prepared(x: Tensor) -> Tensor:
    if torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
    return _dense_rows(x)


def _dense_rows(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def _fits_decode(q: Tensor, v: Tensor) -> bool:
    return q.dtype.itemsize == 2 and q.shape[-1] == v.shape[-1] and q.shape[-1] % 8 == 0
