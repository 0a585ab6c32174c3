"""A call of every interface, for any counts. The tensors are on the CPU, and nothing reads what they hold."""

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

import xqajit
import xqajit.integrations.torch
from xqajit.integrations import flash_attn, flash_mla, flashinfer
from xqajit.integrations.serving.kernels import Kernels
from xqajit.integrations.sglang import layer as sglang_layer
from xqajit.integrations.sglang import step as sglang_step
from xqajit.integrations.transformers.attention import Attention
from xqajit.integrations.transformers.masks import Visible
from xqajit.integrations.vllm.layer import LayerAttention, Step
from xqajit.integrations.vllm.recurrent_calls import RecurrentCalls, recurrent_step
from xqajit.models.recurrence import Recurrence
from xqajit.ops.prefixes.layout import prefix_entries
from xqajit.ops.rwkv_mix import call as rwkv_mix

Call = Callable[[], object]
_HEADS, _KV_HEADS, _SIZE, _PAGES = 32, 8, 128, 64
_ROPE = xqajit.Rope(_SIZE)


class Counts(NamedTuple):
    tokens: int
    requests: int  # of a ragged batch; where each has one token, there are `tokens` of them
    most: int  # tokens of one request
    columns: int  # of the page table


def _call(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Call:
    return partial(function, *arguments, **options)


def _empty(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.empty(shape, dtype=dtype)


_ints, _floats = partial(_empty, dtype=torch.int32), partial(_empty, dtype=torch.float32)


def _qkv(tokens: int) -> tuple[Tensor, ...]:
    """Slices of one projection, as a model makes them."""
    return _empty(tokens, _HEADS + 2 * _KV_HEADS, _SIZE).split([_HEADS, _KV_HEADS, _KV_HEADS], dim=1)


@cache
def _caches() -> tuple[Tensor, ...]:
    return _empty(_PAGES, 2, 16, _KV_HEADS, _SIZE).unbind(1)


@cache
def _latents() -> Tensor:
    return _empty(_PAGES, 64, 576)


@cache
def _index_keys() -> Tensor:
    return _empty(_PAGES, 64, _SIZE + 4, dtype=torch.uint8)


def _ragged(counts: Counts) -> dict[str, Any]:
    batch = {"seq_lens": _ints(counts.requests), "page_table": _ints(counts.requests, counts.columns)}
    return batch | {"q_offsets": _ints(counts.requests + 1), "max_q_len": counts.most}


def _decode(counts: Counts, function: Callable[..., Any] = xqajit.decode_attention, **options: Any) -> Call:
    batch, table = counts.tokens, _ints(counts.tokens, counts.columns)
    return _call(function, _qkv(batch)[0], *_caches(), _ints(batch), page_table=table, **options)


def _mixed(counts: Counts, function: Callable[..., Any] = xqajit.decode_attention) -> Call:
    return _call(function, _qkv(counts.tokens)[0], *_caches(), **_ragged(counts))


def _sharing(counts: Counts) -> Call:
    prefixes = _ints(prefix_entries(counts.requests))
    return _call(xqajit.decode_attention, _qkv(counts.tokens)[0], *_caches(), **_ragged(counts), prefixes=prefixes)


def _appending_op(counts: Counts) -> Call:
    (q, k, v), table = _qkv(counts.tokens), _ints(counts.tokens, counts.columns)
    op = torch.ops.xqajit.decode_attention_append
    return _call(op, q, *_caches(), _ints(counts.tokens), k, v, page_table=table)


def _growing_cache(counts: Counts) -> tuple[Tensor, ...]:
    return _empty(2, _HEADS, 1, _SIZE), *_empty(2, 2, _KV_HEADS, counts.tokens, _SIZE)


def _contiguous(counts: Counts) -> Call:
    q, k, v = _growing_cache(counts)
    return _call(xqajit.decode_attention, q[:, :, 0], k, v, None, kv_layout="HND")


def _sdpa(counts: Counts) -> Call:
    keys = _empty(2, 1, _KV_HEADS, counts.tokens, _SIZE)
    return _call(xqajit.sdpa, _empty(1, _HEADS, counts.most, _SIZE), *keys, causal="bottom_right")


def _append(counts: Counts, function: Callable[..., Any] = xqajit.append_kv) -> Call:
    return _call(function, *_qkv(counts.tokens)[1:], *_caches(), _ints(counts.tokens))


def _index_scores(counts: Counts) -> Call:
    q, weights = _empty(counts.tokens, 64, _SIZE, dtype=torch.float8_e4m3fn), _floats(counts.tokens, 64)
    return _call(xqajit.index_scores, q, weights, _index_keys(), **_ragged(counts))


def _top_slots(counts: Counts) -> Call:
    scores = _floats(counts.tokens, 64 * counts.columns)
    return _call(xqajit.top_slots, scores, k=512, page_size=64, **_ragged(counts))


def _recurrence(function: Callable[..., Any], counts: Counts, *bonus: Tensor) -> Call:
    return _call(function, *_empty(4, counts.tokens, 8, 64), *bonus, _floats(16, 8, 64, 64), **_with_states(counts))


def _with_states(counts: Counts) -> dict[str, Any]:
    return {"offsets": _ints(counts.requests + 1), "state_slots": _ints(counts.requests), "max_q_len": counts.most}


def _delta_rule(counts: Counts) -> Call:
    tokens = *_empty(3, counts.tokens, 8, _SIZE), *_floats(2, counts.tokens, 8)
    return _call(xqajit.gated_delta_rule, *tokens, _floats(16, 8, _SIZE, _SIZE), **_with_states(counts))


def _mamba2(counts: Counts) -> Call:
    x, dt, (b, c) = _empty(counts.tokens, 8, 64), _empty(counts.tokens, 8), _empty(2, counts.tokens, 2, _SIZE)
    return _call(xqajit.mamba2, x, dt, _floats(8), b, c, _floats(16, 8, 64, _SIZE), **_with_states(counts))


def _shift(counts: Counts) -> Call:
    x, state = _empty(counts.tokens, 512), _empty(counts.requests, 512)
    return _call(rwkv_mix.shift, x, state, [*_empty(2, 512)], offsets=_ints(counts.requests + 1))


OPS: dict[str, Callable[[Counts], Call]] = {
    "`decode_attention`": _decode,
    "`decode_attention` with `out=`": lambda n: _decode(n, out=_empty(n.tokens, _HEADS, _SIZE)),
    "`decode_attention`, mixed batch": _mixed,
    "`decode_attention`, growing cache": _contiguous,
    "`mla_decode`, mixed batch": lambda n: _call(
        xqajit.mla_decode, _empty(n.tokens, 16, 576), _latents(), scale=0.1, **_ragged(n)
    ),
    "`sparse_attention`": lambda n: _call(
        xqajit.sparse_attention, _qkv(n.tokens)[0], *_caches(), _ints(n.tokens, n.columns)
    ),
    "`sparse_mla`": lambda n: _call(
        xqajit.sparse_mla, _empty(n.tokens, 16, 576), _latents(), _ints(n.tokens, n.columns), scale=0.1
    ),
    "`sdpa`": _sdpa,
    "`merge_states`": lambda n: _call(
        xqajit.merge_states, [*_empty(2, n.tokens, _HEADS, _SIZE)], [_floats(_HEADS, n.tokens).T for _ in range(2)]
    ),
    "`find_prefixes`": lambda n: _call(xqajit.find_prefixes, **_ragged(n), page_size=16),
    "`decode_attention`, with `prefixes`": _sharing,
    "`append_kv`": _append,
    "`append_mla`": lambda n: _call(
        xqajit.append_mla, *_empty(n.tokens, 576).split([512, 64], dim=1), _latents(), _ints(n.tokens)
    ),
    "`append_index`": lambda n: _call(xqajit.append_index, _empty(n.tokens, _SIZE), _index_keys(), _ints(n.tokens)),
    "`index_scores`": _index_scores,
    "`top_slots`": _top_slots,
    "`apply_rope`": lambda n: _call(xqajit.apply_rope, q := _qkv(n.tokens)[0], _ints(n.tokens), _ROPE, out=q),
    "`rope_qkv`": lambda n: _call(xqajit.rope_qkv, _empty(n.tokens, 48, _SIZE), _ints(n.tokens), _ROPE, 32, 8),
    "`concat_mla_k`": lambda n: _call(
        xqajit.concat_mla_k, _empty(n.tokens, 16, 192), _empty(n.tokens, 16, 128), _empty(n.tokens, 1, 64)
    ),
    "`gated_delta_rule`": _delta_rule,
    "`mamba2`": _mamba2,
    "`causal_conv1d`": lambda n: _call(
        xqajit.causal_conv1d, _empty(n.tokens, 512), _empty(512, 4), _empty(16, 3, 512), **_with_states(n)
    ),
    "`wkv6`": lambda n: _recurrence(xqajit.wkv6, n, _empty(8, 64)),
    "`gated_linear_attention`": partial(_recurrence, xqajit.gated_linear_attention),
    "RWKV's token shift": _shift,
    "RWKV's decay": lambda n: _call(rwkv_mix.decay, *_empty(4, n.tokens, 512), [None] * 3 + [_empty(512)], 64),
    "RWKV's gate": lambda n: _call(rwkv_mix.gate, _empty(n.tokens, 512), "silu", _empty(n.tokens, 512)),
}


def _flash_varlen(counts: Counts) -> Call:
    batch = _ragged(counts)
    keys = {"seqused_k": batch["seq_lens"], "block_table": batch["page_table"]}
    arrays = _qkv(counts.tokens)[0], *_caches(), batch["q_offsets"]
    return _call(flash_attn.flash_attn_varlen_func, *arrays, max_seqlen_q=counts.most, causal=True, **keys)


def _flash_kvcache(counts: Counts) -> Call:
    keys: dict[str, Any] = {"cache_seqlens": _ints(counts.tokens), "block_table": _ints(counts.tokens, counts.columns)}
    return _call(flash_attn.flash_attn_with_kvcache, _qkv(counts.tokens)[0][:, None], *_caches(), **keys)


def _flashinfer(function: Callable[..., Any], counts: Counts) -> Call:
    batch = _ints(counts.tokens, counts.columns), _ints(counts.tokens), 16 * counts.columns
    return _call(function, _qkv(counts.tokens)[0], _caches(), _empty(0), *batch, kv_layout="NHD")


def _flash_mla(counts: Counts) -> Call:
    """With few requests, since it turns the log-sum-exp around, here on the CPU."""
    batch = counts.requests
    arrays = _empty(batch, 1, 16, 576), _latents()[:, :, None], _ints(batch, counts.tokens), _ints(batch)
    return _call(flash_mla.flash_mla_with_kvcache, *arrays, 512, None)


def _transformers(counts: Counts) -> Call:
    visible = Visible(seq_lens=_ints(2), whole_cache=True)
    return _call(Attention(None), torch.nn.Module(), *_growing_cache(counts), visible)


ADAPTERS: dict[str, Callable[[Counts], Call]] = {
    "torch op `decode_attention`, mixed batch": partial(_mixed, function=torch.ops.xqajit.decode_attention),
    "torch op `decode_attention_append`": _appending_op,
    "torch op `append_kv`": partial(_append, function=torch.ops.xqajit.append_kv),
    "`flash_attn_func`": lambda n: _call(flash_attn.flash_attn_func, *(x[None] for x in _qkv(n.tokens)), causal=True),
    "`flash_attn_varlen_func`": _flash_varlen,
    "`flash_attn_with_kvcache`": _flash_kvcache,
    "`xqa_batch_decode_with_kv_cache`": partial(_flashinfer, flashinfer.xqa_batch_decode_with_kv_cache),
    "`trtllm_batch_decode_with_kv_cache`": partial(_flashinfer, flashinfer.trtllm_batch_decode_with_kv_cache),
    "`flash_mla_with_kvcache`": _flash_mla,
    "transformers' decode": _transformers,
}


class VllmLayer:
    """The cache update and the attention of a layer. The first run of a call also begins the step."""

    def __init__(self, engine: xqajit.Engine, kv_cache_dtype: str = "auto", is_sharded: bool = False) -> None:
        self._attention = LayerAttention(engine=engine, head_size=_SIZE, scale=0.1, kv_cache_dtype=kv_cache_dtype)
        if is_sharded:  # The collectives are vLLM's. A result that is already in place spares the CPU a copy.
            self._attention.shard(gather=lambda q: q, combine=lambda out, lse: (self._out, lse))
        stored = torch.uint8 if kv_cache_dtype == "fp8" else torch.bfloat16
        self._cache, self._layer = _empty(_PAGES, _KV_HEADS, 16, 2 * _SIZE, dtype=stored), torch.nn.Module()
        for name in ("_k_scale", "_v_scale"):
            self._layer.register_buffer(name, torch.tensor(1.0))

    def decodes(self, counts: Counts) -> Call:
        return self.mixed(counts._replace(requests=counts.tokens, most=1))

    def mixed(self, counts: Counts) -> Call:
        batch, slots = _ragged(counts), _empty(counts.tokens, dtype=torch.int64)
        step = Step(batch["q_offsets"], counts.most, batch["seq_lens"], batch["page_table"], slots, causal=True)
        (q, k, v), out = _qkv(counts.tokens), _empty(counts.tokens, _HEADS, _SIZE)
        attention, layer, cache = self._attention, self._layer, self._cache

        def run() -> None:
            self._out: Tensor = out
            attention.do_kv_cache_update(layer, k, v, cache, slots)
            attention.forward(layer, q, k, v, cache, step, out)

        return run


class VllmRecurrentLayer:
    """The convolution and the recurrence of a layer with 32 heads, in a server that verifies 3 drafts."""

    def __init__(self, engine: xqajit.Engine, op: str, by_channel: bool = False) -> None:
        self._is_mamba, self._by_channel = op == "mamba2", by_channel
        self._channels = 3 * _HEADS * _SIZE
        gates: dict[str, Any] = {"dt_bias": _floats(_HEADS, *[_SIZE] * by_channel)}
        gates |= {"a": _floats(_HEADS), "d": _floats(_HEADS)} if self._is_mamba else {"a_log": _floats(_HEADS)}
        recurrence = Recurrence(op, _HEADS, _HEADS, _SIZE, _SIZE, 4, by_channel)
        self._calls = RecurrentCalls(
            engine=engine, recurrence=recurrence, conv_weight=_empty(self._channels, 4), gates=gates
        )
        self._states = _empty(4, 6, self._channels), _floats(4, _HEADS, _SIZE, _SIZE)

    def decodes(self, counts: Counts) -> Call:
        return self.mixed(counts._replace(requests=counts.tokens, most=1))

    def mixed(self, counts: Counts) -> Call:
        tokens, rows = counts.tokens, counts.requests
        step = recurrent_step(_ints(rows + 1), _ints(rows), _ints(rows, 4), _ints(rows), counts.most)
        if self._is_mamba:
            projected = _empty(tokens, _HEADS * _SIZE + self._channels + _HEADS)
            return _call(self._calls, self._states, step, projected, projected, _empty(tokens, _HEADS * _SIZE))
        heads = (1, tokens, _HEADS) if self._by_channel else (tokens, _HEADS)
        gates = _empty(*heads, *[_SIZE] * self._by_channel), _empty(*heads)
        return _call(self._calls, self._states, step, _empty(tokens, self._channels), *gates, _empty(*heads, _SIZE))


class SglangLayer:
    """The same work in SGLang's backend, which also allocates the result. Plain objects stand in for SGLang's."""

    def __init__(self, engine: xqajit.Engine, stored: torch.dtype = torch.bfloat16) -> None:
        heads = {"tp_q_head_num": _HEADS, "tp_k_head_num": _KV_HEADS, "qk_head_dim": _SIZE, "v_head_dim": _SIZE}
        plain = {"sliding_window_size": -1, "use_irope": False, "logit_cap": 0.0}
        layer = SimpleNamespace(**heads, **plain, scaling=0.1, attn_type=SimpleNamespace(value="decoder"))
        setting = sglang_layer.Setting(engine, Kernels("bfloat16", batch_invariant=False), page_size=16)
        scales = (torch.tensor(1.0), torch.tensor(1.0)) if stored.itemsize == 1 else ()
        self._attention = sglang_layer.PagedAttention(setting, layer, in_window_pool=False, scales=scales)
        caches = _empty(2, 16 * _PAGES, _KV_HEADS, _SIZE, dtype=stored).unbind()
        self._stored = SimpleNamespace(kv=lambda: caches)

    def decodes(self, counts: Counts) -> Call:
        return self.mixed(counts._replace(requests=counts.tokens, most=1))

    def mixed(self, counts: Counts) -> Call:
        ragged, (q, k, v) = _ragged(counts), _qkv(counts.tokens)
        step = sglang_step.Step(ragged["seq_lens"], ragged["q_offsets"], counts.most, ragged["page_table"])
        batch = SimpleNamespace(out_cache_loc=_empty(counts.tokens, dtype=torch.int64), _attn_output=None)
        return _call(self._attention, q.flatten(1), k, v, batch, step, self._stored, True)
