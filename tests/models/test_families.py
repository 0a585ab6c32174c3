"""Each family's Layer must predict the attention probabilities of transformers' own layer."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import xqajit
from tests.models.observe import layer_numbers, observe
from tests.models.settings import NEEDS, RECENT_VARIANTS, VARIANTS, longrope
from tests.models.tiny import random_model, tiny_config
from xqajit.models.families import FAMILIES

TOKENS = 20
THREE_AXES = np.random.default_rng(0).integers(0, TOKENS, (3, TOKENS))
EVERY_RUN = {family for family, _ in VARIANTS} | {"deepseek_v32", "gemma4_text", "glm_moe_dsa", "kimi_linear"}
EVERY_RUN |= {"mimo_v2_flash", "mistral4", "nemotron_h", "qwen2_5_vl_text", "qwen3_5_text", "qwen3_vl_text"}
CASES = [
    pytest.param(
        family, changes, id=" ".join([family, *changes]), marks=[] if family in EVERY_RUN else pytest.mark.slow
    )
    for family, changes in [(family, {}) for family in FAMILIES if family not in ("mamba2", "rwkv6")]
    + VARIANTS
    + RECENT_VARIANTS
]


def rotate(x, rope):
    """x is [heads, tokens, rope.rotary_dim or more]."""
    half = rope.rotary_dim // 2
    first, second = (slice(0, half), slice(half, 2 * half))
    if rope.style == "gptj":
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    positions = THREE_AXES[list(rope.axes)].T if rope.axes else np.arange(TOKENS)[:, None]
    turn = rope.attention_factor * np.exp(1j * positions * rope.inv_freq)
    turned, y = (x[..., first] + 1j * x[..., second]) * turn, x.copy()
    y[..., first], y[..., second] = turned.real, turned.imag
    return y


def unrotated(layer, alone):
    """q and k [heads, tokens, size] with no trace of a position, from a run with every token at position 0."""
    heads = layer.num_q_heads
    q, k = (x.reshape(TOKENS, heads, -1).transpose(0, 1) if x.shape[1] == 1 else x for x in (alone.q, alone.k))
    q, k = q.numpy().copy(), k.numpy().copy()
    if type(alone.module).__name__ == "OPTAttention":  # it scales q before the product
        q = alone.outputs["q_proj"].reshape(TOKENS, heads, -1).transpose(0, 1).numpy()
    if layer.kind == "mla" and layer.rope:
        size = layer.rope.rotary_dim
        projected = alone.outputs["kv_a_proj_with_mqa"][:, 0, -size:].numpy()
        q, k = np.roll(q, size, -1), np.roll(k, size, -1)
        # It may reorder the rotated elements, which the key's projection shows.
        order = np.abs(k[0, :, None, :size] / alone.magnitude - projected[..., None]).sum(0).argmin(-1)
        q[..., :size], k[..., :size] = q[..., order], k[..., order]
    if layer.rope:
        q[..., : layer.rope.rotary_dim] /= alone.magnitude
        k[..., : layer.rope.rotary_dim] /= alone.magnitude
    if layer.query_scale:
        q /= layer.query_scale(0)
    return q, k


def predict(layer, q, k, sinks, selected):
    query, key = np.arange(TOKENS)[:, None], np.arange(TOKENS)
    if layer.rope:
        q, k = rotate(q, layer.rope), rotate(k, layer.rope)
    logits = layer.scale * (q * layer.query_scale(query) if layer.query_scale else q) @ k.mT
    if layer.softcap:
        logits = layer.softcap * np.tanh(logits / layer.softcap)
    if layer.alibi_slopes:
        logits += np.array(layer.alibi_slopes)[:, None, None] * (key - query)
    chunk = layer.chunk or TOKENS
    weights = (
        np.exp(logits - (peak := logits.max(-1, keepdims=True)))
        * selected
        * ((key <= query) & (key > query - (layer.window or TOKENS)) & (key // chunk == query // chunk))
    )
    return weights / (weights.sum(-1, keepdims=True) + (np.exp(sinks[:, None, None] - peak) if layer.sinks else 0))


def watch(family, changes):
    """The layers that attend, each with what transformers computed without positions and with them."""
    config = tiny_config(family, **copy.deepcopy(NEEDS.get(family, {}) | changes))
    layers = xqajit.read_model(config.to_dict(), max_len=TOKENS).layers
    model = random_model(config)
    own = [index for index, layer in enumerate(layers) if layer.kind != "external"]
    layers_per_block = 2 if family in ("dory", "longcat_flash") else 1
    assert [index // layers_per_block for index in own] == layer_numbers(model)
    hidden, inputs = torch.randn(1, TOKENS, config.hidden_size), {}
    if family == "voxtral_realtime_text":
        model.forward = partial(model.forward, t_cond=torch.zeros(1, 1, config.hidden_size))
    if FAMILIES[family].axes:
        inputs["position_ids"] = torch.from_numpy(THREE_AXES)[:, None]
    if family == "zaya":  # its q and k depend on the tokens before them
        alone = observe(model, hidden, position_ids=torch.zeros(1, TOKENS, dtype=torch.long))
    else:
        alone = observe(model, hidden.transpose(0, 1))
    return zip([layers[index] for index in own], alone, observe(model, hidden, **inputs), strict=True)


def error_of(layer, alone, together):
    sinks = getattr(together.module, "sinks", None)
    sinks = np.zeros(layer.num_q_heads) if sinks is None else sinks.detach().numpy()
    seen = together.probabilities.numpy()
    return np.abs(predict(layer, *unrotated(layer, alone), sinks, seen > 0 if layer.top_k else 1) - seen).max()


def index_error_of(indexer, seen):
    """Of the products of its queries and keys, from its projections."""
    q = seen.outputs["wq_b"].reshape(TOKENS, indexer.num_heads, indexer.head_size).transpose(0, 1)
    q, k = (np.roll(x.numpy(), -indexer.rope_start, -1) for x in (q, seen.outputs["k_norm"]))
    products = (seen.products[0][0] @ seen.products[0][1]).transpose(0, 1).numpy()
    return np.abs(rotate(q, indexer.rope) @ rotate(k, indexer.rope).mT - products).max()


@pytest.mark.parametrize(("family", "changes"), CASES)
def test_a_layer_describes_what_transformers_computes(family, changes):
    keys = []
    for layer, alone, together in watch(family, changes):
        assert error_of(layer, alone, together) < 2e-5
        heads, _, key_size = together.q.shape
        value_size = together.products[1][1].shape[-1]
        assert layer.num_q_heads == heads
        assert (layer.indexer is None) == (together.indexer is None)
        if layer.indexer:
            assert index_error_of(layer.indexer, together.indexer) < 1e-4
        if layer.top_k:
            assert (together.probabilities > 0).sum(-1).max() == layer.top_k
        if layer.kind == "mla":
            assert layer.expanded_sizes == (key_size, value_size)
            assert layer.head_size == together.outputs["kv_a_proj_with_mqa"].shape[-1]
            assert layer.v_size == together.outputs["kv_a_layernorm"].shape[-1]
            continue
        assert (layer.head_size, layer.v_size or layer.head_size) == (key_size, value_size)
        assert layer.num_kv_heads == len(together.k.unique_consecutive(dim=0))
        assert layer.qk_norm == any("norm" in name and name[0] in "qk" for name in together.outputs)
        assert (layer.clip_qkv is not None) == bool(alone.q.max() == 0.5)
        assert layer.kv_source == next((index for index, k in enumerate(keys) if torch.equal(k, together.k)), None)
        keys.append(together.k)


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
        ("qwen3_vl_text", lambda layer: {"rope": replace(layer.rope, axes=sorted(layer.rope.axes))}),
        ("mistral4", lambda layer: {"query_scale": None}),
        ("bloom", lambda layer: {"alibi_slopes": tuple(sorted(layer.alibi_slopes, reverse=True))}),
    ],
)
def test_the_comparison_notices_a_wrong_layer(family, mistake):
    layer, alone, together = next(watch(family, {}))
    assert error_of(replace(layer, **mistake(layer)), alone, together) > 1e-3


def test_the_comparison_notices_an_indexer_with_the_layers_pairing():
    layer, _, together = next(watch("deepseek_v32", {}))
    assert index_error_of(replace(layer.indexer, rope=layer.rope), together.indexer) > 0.1


def test_phimoe_takes_its_long_factors_past_the_original_limit():
    """transformers keeps the short ones there, unlike the code that the model was trained with."""
    scaling = longrope(8, short_mscale=1.2, long_mscale=1.4, rope_theta=100.0)
    rope = xqajit.read_model(tiny_config("phimoe", rope_parameters=scaling)).layers[0].rope
    np.testing.assert_allclose(rope.inv_freq, 100 ** -(np.arange(8) / 8) / scaling["long_factor"])
    assert rope.attention_factor == 1.4
