"""`qv` adds qv·v to each logit. So the key is the value followed by k, as in MLA."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import xqajit
from xqajit.errors import InputError
from xqajit.integrations.flash_attn.arguments import Options
from xqajit.integrations.flash_attn.cache import Keys, before_copying, in_native_pages, with_table
from xqajit.integrations.stand_in_checks import refuse_broadcast

WIDEST_HEAD = 512  # of decode_attention


def values_as_keys(v: Tensor, options: Options) -> tuple[Tensor, Tensor, Options]:
    """Returns the q, k and options of a plain call for `only_qv`, which leaves q·k out of the logits."""
    if options.qv is None:
        raise InputError("only_qv has no meaning without qv")
    return options.qv, v, replace(options, qv=None, scale_counts_qv=False)


def joined(q: Tensor, qv: Tensor, keys: Keys) -> Keys:
    """Returns a view where k follows v in memory, as in a server's latent cache, and else a copy."""
    k, v = keys.k, keys.v
    if k.dtype.itemsize == 1:
        raise InputError(f"qv needs 16-bit keys, as in FlashAttention, and they are {k.dtype}")
    if qv.shape != (shape := (*q.shape[:-1], v.shape[-1])) or qv.dtype != q.dtype:
        raise InputError(f"qv is {qv.dtype} {list(qv.shape)}; it must be {q.dtype} {list(shape)}")
    if k.dtype != v.dtype or k.shape[:-1] != v.shape[:-1]:
        raise InputError(f"k is {k.dtype} {list(k.shape)} and v {v.dtype} {list(v.shape)}; only their sizes may differ")
    in_step = all(count == 1 or a == b for count, a, b in zip(k.shape, k.stride(), v.stride(), strict=True))
    shared = k.untyped_storage().data_ptr() == v.untyped_storage().data_ptr()
    if in_step and shared and k.storage_offset() == v.storage_offset() + v.shape[-1] * v.stride(-1):
        whole = v.as_strided((*v.shape[:-1], v.shape[-1] + k.shape[-1]), v.stride())
    else:
        keys = before_copying(keys)
        whole = torch.cat([keys.v, keys.k], -1)
    return replace(keys, k=whole, v=whole[..., : v.shape[-1]])


def needs_mla(keys: Keys) -> bool:
    return keys.k.shape[-1] > WIDEST_HEAD


def attend(q: Tensor, qv: Tensor, keys: Keys, options: Options, out: Tensor, lse: Tensor | None, **common: Any) -> None:
    """Runs the attention on `mla_decode`, which has one KV head and always a table."""
    for name, value in ("alibi_slopes", options.alibi_slopes), ("s_aux", options.sinks):
        if value is not None:
            raise InputError(f"{name} cannot go with qv where q and qv together are wider than {WIDEST_HEAD}")
    keys, (heads, kv_heads) = in_native_pages(with_table(keys)), (q.shape[-2], keys.k.shape[-2])
    if not kv_heads or heads % kv_heads:
        raise InputError(f"{heads} query heads cannot share {kv_heads} KV heads evenly")
    refuse_broadcast("out", out)  # A launch sees only its own heads.
    common |= {"page_table": keys.table, "v_size": qv.shape[-1], "fewer_keys": True}
    for head in range(kv_heads):
        own = slice(head * heads // kv_heads, (head + 1) * heads // kv_heads)
        results: dict[str, Any] = {"out": out[..., own, :], "lse": None if lse is None else lse[..., own]}
        xqajit.mla_decode((qv[..., own, :], q[..., own, :]), keys.k[:, :, head], keys.lengths, **results, **common)
