"""Each family's Layer must predict the attention probabilities of transformers' own layer."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import xqajit
from tests.models.observe import observe
from tests.models.tiny import random_model, tiny_config
from xqajit.models.families import FAMILIES

TOKENS = 20
ORIGINAL = {"original_max_position_embeddings": 8}
YARN = {"rope_type": "yarn", "factor": 8.0, "rope_theta": 100.0, **ORIGINAL}
MSCALED = YARN | {"mscale": 0.5, "mscale_all_dim": 0.9}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 0.1, "high_freq_factor": 0.9, **ORIGINAL}
ALTERNATING = ["sliding_attention", "full_attention"] * 2
LATENT = {"num_key_value_heads": 6, "kv_lora_rank": 32, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "head_dim": 8}
LATENT |= {"v_head_dim": 24, "q_lora_rank": 16}


def longrope(pairs, **more):
    factors = {"short_factor": [1.0 + i / 4 for i in range(pairs)], "long_factor": [2.0 + i for i in range(pairs)]}
    return {"rope_type": "longrope", **ORIGINAL, **factors, **more}


# What a family needs beyond the common sizes.
NEEDS = {
    "codegen": {"rotary_dim": 8, "n_head": 4},
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "glm4_moe_lite": LATENT,
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "window_size": 5},
    "gptj": {"rotary_dim": 8},
    "helium": {"head_dim": 16},
    "llama4_text": {"attention_chunk_size": 6, "floor_scale": 4},
    "ministral3": {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.3}},
}
VARIANTS = [
    ("cohere", {"use_qk_norm": True}),
    ("deepseek_v2", {"rope_parameters": MSCALED, "q_lora_rank": None}),
    ("deepseek_v3", {"rope_parameters": MSCALED}),
    ("deepseek_v3", {"rope_interleave": False}),
    ("dots1", {"max_window_layers": 2}),
    ("exaone4", {"sliding_window": None, "layer_types": ["full_attention"] * 4}),
    ("falcon", {"alibi": True, "multi_query": False}),
    ("falcon", {"new_decoder_architecture": True, "num_kv_heads": 2}),
    ("gemma2", {"attn_logit_softcapping": 1.5, "query_pre_attn_scalar": 10}),
    ("gemma3_text", {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
    ("glm4_moe", {"use_qk_norm": True, "head_dim": 24}),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ("gpt2", {"scale_attn_weights": False}),
    ("gpt_bigcode", {"multi_query": False, "scale_attn_weights": False}),
    ("gpt_neox", {"rotary_pct": 0.5, "rotary_emb_base": 50}),
    ("granite", {"attention_multiplier": 0.11}),
    ("llama", {"rope_parameters": LLAMA3}),
    ("llama", {"rope_scaling": {"type": "dynamic", "factor": 4.0}, "max_position_embeddings": 8}),
    ("llama4_text", {"attn_temperature_tuning": False, "use_qk_norm": False, "attention_chunk_size": None}),
    ("minimax_m2", {"partial_rotary_factor": 0.5}),
    ("ministral", {"layer_types": ALTERNATING}),
    ("mistral", {"sliding_window": None}),
    ("mpt", {"attn_config": {"softmax_scale": 0.1, "clip_qkv": 0.5}}),
    ("olmo", {"clip_qkv": 0.5}),
    ("olmo3", {"rope_scaling": YARN}),
    ("olmoe", {"clip_qkv": 0.5}),
    ("phi", {"qk_layernorm": True}),
    ("phi3", {"rope_scaling": longrope(6), "partial_rotary_factor": 0.75, **ORIGINAL}),
    ("phi3", {"rope_scaling": longrope(8), "original_max_position_embeddings": 32}),
    ("phimoe", {"rope_scaling": longrope(8, short_mscale=1.2, long_mscale=1.4, original_max_position_embeddings=32)}),
    ("qwen2", {"use_sliding_window": True, "max_window_layers": 2}),
    ("qwen2", {"rope_scaling": YARN}),
    ("qwen2_moe", {"use_sliding_window": True, "max_window_layers": 2}),
    ("qwen3", {"use_sliding_window": True, "max_window_layers": 1}),
    ("qwen3_moe", {"use_sliding_window": True}),
    ("smollm3", {"use_sliding_window": True}),
    ("stablelm", {"qk_layernorm": True}),
]
CASES = [(family, {}) for family in FAMILIES if family != "rwkv6"] + VARIANTS


def rotate(x, rope):
    """x is [heads, tokens, rope.rotary_dim or more]."""
    half = rope.rotary_dim // 2
    first, second = (slice(0, half), slice(half, 2 * half))
    if rope.style == "gptj":
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    turn = rope.attention_factor * np.exp(1j * np.outer(np.arange(TOKENS), rope.inv_freq))
    turned, y = (x[..., first] + 1j * x[..., second]) * turn, x.copy()
    y[..., first], y[..., second] = turned.real, turned.imag
    return y


def unrotated(layer, alone):
    """q and k [heads, tokens, size] with no trace of a position, from a run with each token alone."""
    q, k = (x.reshape(TOKENS, layer.num_q_heads, -1).transpose(0, 1).numpy().copy() for x in (alone.q, alone.k))
    if type(alone.module).__name__ == "OPTAttention":  # it scales q before the product
        q = alone.outputs["q_proj"].reshape(TOKENS, layer.num_q_heads, -1).transpose(0, 1).numpy()
    if layer.kind == "mla":  # it reorders the rotated elements, so take those from the projections
        size, projected = layer.rope.rotary_dim, alone.outputs.get("q_proj", alone.outputs.get("q_b_proj"))
        q[..., -size:] = projected.reshape(TOKENS, layer.num_q_heads, -1).transpose(0, 1)[..., -size:]
        k[..., -size:] = alone.outputs["kv_a_proj_with_mqa"][:, 0, -size:]
        return np.roll(q, size, -1), np.roll(k, size, -1)
    if layer.rope:
        q[..., : layer.rope.rotary_dim] /= alone.magnitude
        k[..., : layer.rope.rotary_dim] /= alone.magnitude
    return q, k


def predict(layer, q, k, sinks):
    query, key = np.arange(TOKENS)[:, None], np.arange(TOKENS)
    if layer.rope:
        q, k = rotate(q, layer.rope), rotate(k, layer.rope)
    logits = layer.scale * (q * layer.query_scale(query) if layer.query_scale else q) @ k.mT
    if layer.softcap:
        logits = layer.softcap * np.tanh(logits / layer.softcap)
    if layer.alibi_slopes:
        logits += np.array(layer.alibi_slopes)[:, None, None] * (key - query)
    chunk = layer.chunk or TOKENS
    weights = np.exp(logits) * (
        (key <= query) & (key > query - (layer.window or TOKENS)) & (key // chunk == query // chunk)
    )
    return weights / (weights.sum(-1, keepdims=True) + (np.exp(sinks)[:, None, None] if layer.sinks else 0))


def watch(family, changes):
    config = tiny_config(family, **NEEDS.get(family, {}) | changes)
    layers = xqajit.read_model(config.to_dict(), max_len=TOKENS).layers
    model = random_model(config)
    hidden = torch.randn(1, TOKENS, config.hidden_size)
    return zip(layers, observe(model, hidden.transpose(0, 1)), observe(model, hidden), strict=True)


def error_of(layer, alone, together):
    sinks = getattr(together.module, "sinks", torch.zeros(layer.num_q_heads)).detach().numpy()
    return np.abs(predict(layer, *unrotated(layer, alone), sinks) - together.probabilities.numpy()).max()


@pytest.mark.parametrize(("family", "changes"), CASES, ids=[" ".join([family, *changes]) for family, changes in CASES])
def test_a_layer_describes_what_transformers_computes(family, changes):
    for layer, alone, together in watch(family, changes):
        assert error_of(layer, alone, together) < 2e-5
        heads, _, key_size = together.q.shape
        assert layer.num_q_heads == heads
        if layer.kind == "mla":
            assert layer.expanded_sizes == (key_size, together.products[1][1].shape[-1])
            assert layer.head_size == together.outputs["kv_a_proj_with_mqa"].shape[-1]
            assert layer.v_size == together.outputs["kv_a_layernorm"].shape[-1]
            continue
        assert layer.head_size == key_size
        assert layer.num_kv_heads == len(together.k.unique_consecutive(dim=0))
        assert layer.qk_norm == any("norm" in name for name in together.outputs)
        assert (layer.clip_qkv is not None) == bool(alone.q.max() == 0.5)


@pytest.mark.parametrize(
    ("family", "mistake"),
    [
        ("gemma2", lambda layer: {"window": layer.window + 1}),
        ("gemma2", lambda layer: {"softcap": 1.0}),
        ("gemma2", lambda layer: {"scale": layer.head_size**-0.5}),
        ("gpt_oss", lambda layer: {"sinks": False}),
        ("gpt_oss", lambda layer: {"rope": replace(layer.rope, scaling=layer.rope.scaling | {"attention_factor": 1})}),
        ("glm4", lambda layer: {"rope": replace(layer.rope, style="neox")}),
        ("deepseek_v3", lambda layer: {"rope": replace(layer.rope, style="neox")}),
        ("llama4_text", lambda layer: {"chunk": None}),
        ("ministral3", lambda layer: {"query_scale": replace(layer.query_scale, offset=1)}),
        ("bloom", lambda layer: {"alibi_slopes": tuple(sorted(layer.alibi_slopes, reverse=True))}),
    ],
)
def test_the_comparison_notices_a_wrong_layer(family, mistake):
    layer, alone, together = next(watch(family, {}))
    assert error_of(replace(layer, **mistake(layer)), alone, together) > 1e-3


def test_phimoe_takes_its_long_factors_past_the_original_limit():
    """transformers keeps the short ones there, unlike the code that the model was trained with."""
    scaling = longrope(8, short_mscale=1.2, long_mscale=1.4, rope_theta=100.0)
    rope = xqajit.read_model(tiny_config("phimoe", rope_parameters=scaling)).layers[0].rope
    np.testing.assert_allclose(rope.inv_freq, 100 ** -(np.arange(8) / 8) / scaling["long_factor"])
    assert rope.attention_factor == 1.4
