"""Torch in place of the GPU kernels that vLLM's DeepSeek V3.2 and Kimi models run before attention."""

import torch
from torch.nn import functional

import xqajit


def quantize(x, *group_size, **options):
    scales = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
    return (x / scales).to(torch.float8_e4m3fn), scales


def rotate(x, positions, table, neighbours):
    """The first elements of `x [tokens, heads, size]`, by vLLM's table of cosines and sines."""
    cos, sin = table[positions, None].float().chunk(2, -1)
    half, out = cos.shape[-1], x.clone()
    first, second = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if neighbours else (slice(half), slice(half, 2 * half))
    )
    out[..., first] = x[..., first] * cos - x[..., second] * sin
    out[..., second] = x[..., second] * cos + x[..., first] * sin
    return out


def fused_norm_rope(positions, q, q_weight, q_eps, latent, weight, eps, k_rope, table, *indexer, **named):
    key, key_weight, key_bias, key_eps, key_table, _ = indexer
    latent = functional.rms_norm(latent, weight.shape, weight, eps)
    k_rope = rotate(k_rope[:, None], positions, table, True)[:, 0]
    if named["slot_mapping"] is not None:
        stored = {"auto": None}.get(named["mla_kv_cache_dtype"], named["mla_kv_cache_dtype"])
        xqajit.append_mla(latent, k_rope, named["mla_kv_cache"], named["slot_mapping"], kv_dtype=stored)
    if named["indexer_slot_mapping"] is not None:
        key = functional.layer_norm(key.float(), key_weight.shape, key_weight, key_bias, key_eps).to(key.dtype)
        key = rotate(key[:, None], positions, key_table, named["index_rope_interleave"])[:, 0]
        xqajit.append_index(key, named["indexer_k_cache"], named["indexer_slot_mapping"])
    return functional.rms_norm(q, q_weight.shape, q_weight, q_eps)


def fused_q(positions, q_rope, table, index_q, index_table, _latent, _scale, weights, *factors, **named):
    q_rope = rotate(q_rope, positions, table, True)
    if index_q is None:
        return None, None, q_rope
    index_q, scales = quantize(rotate(index_q, positions, index_table, named["index_rope_interleave"]))
    return index_q, weights * scales[..., 0] * factors[0] * factors[1], q_rope


def concat_and_insert(q_latent, q_rope, latent, k_rope, cache, slots, *, q_scale_inv, cache_scale_inv, **rotation):
    """Kimi's CUDA kernel for an fp8 cache. That model does not rotate."""
    rows = torch.cat([latent, k_rope.flatten(1)], -1).float() * cache_scale_inv
    stored, size = rows.to(torch.float8_e4m3fn).view(torch.uint8)[slots >= 0], cache.shape[1]
    cache.view(torch.uint8)[slots[slots >= 0] // size, slots[slots >= 0] % size] = stored
    return (torch.cat([q_latent, q_rope], -1).float() * q_scale_inv).to(torch.float8_e4m3fn)
