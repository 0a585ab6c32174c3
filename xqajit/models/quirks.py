"""Where families differ from Llama in more than a setting of `Family`."""

import math
from dataclasses import replace
from typing import Any

from xqajit.errors import SpecError
from xqajit.models.config import Config
from xqajit.models.layer import Indexer, Layer, PowerQueryScale, QueryScale
from xqajit.models.layer_types import SLIDING
from xqajit.ops.rope import Rope
from xqajit.ops.rope.axes import in_sections


def gemma2(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return gemma3(config, index, layer) | {"softcap": config.number("attn_logit_softcapping", None)}


def gemma3(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"scale": config.number("query_pre_attn_scalar") ** -0.5}


def granite(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"scale": config.number("attention_multiplier")}


def clipped(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"clip_qkv": config.number("clip_qkv", None)}


def with_sinks(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"sinks": True}


def rope_in_windows(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {} if layer.window else {"rope": None}


def exaone4(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return rope_in_windows(config, index, layer) if config.get("sliding_window") else {}


def smollm3(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {} if _rotates(config, index) else {"rope": None}


def llama4(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    config.get("attention_chunk_size")  # layer_types may leave it unused
    tuned = config.flag("attn_temperature_tuning") and config.get("attn_scale")
    if _rotates(config, index):
        return {}
    query_scale = QueryScale(config.number("attn_scale"), config.count("floor_scale"), offset=1) if tuned else None
    return {"rope": None, "qk_norm": False, "query_scale": query_scale}


def gpt2(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    scale = layer.head_size**-0.5 if config.flag("scale_attn_weights") else 1.0
    return {"scale": scale / (index + 1 if config.flag("scale_attn_by_inverse_layer_idx") else 1)}


def gpt_bigcode(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    config.require("scale_attn_by_inverse_layer_idx", False)
    return gpt2(config, index, layer) | {"num_kv_heads": 1 if config.flag("multi_query") else layer.num_q_heads}


def gpt_neo(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    local = config.per_layer("attention_layers", index) == "local"
    return {"scale": 1.0, "window": config.count("window_size") if local else None}


def gptj(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    stated, size = config.without_defaults(), config.count("rotary_dim", highest=layer.head_size)
    stated = stated.changed(stated.part("rope_parameters", {}).values)
    stated.require("partial_rotary_factor", size / layer.head_size)
    return {"rope": Rope(size, stated.number("rope_theta", 10000), "gptj")}


def falcon(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    if config.flag("new_decoder_architecture"):
        heads = {"num_kv_heads": config.count("num_kv_heads")}
    else:
        heads = {"num_kv_heads": 1 if config.flag("multi_query") else layer.num_q_heads}
    if not config.flag("alibi"):
        return heads
    # Falcon scales the bias together with q·k.
    slopes = tuple(slope * layer.head_size**-0.5 for slope in _alibi_slopes(layer.num_q_heads))
    return heads | {"rope": None, "alibi_slopes": slopes}


def bloom(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"alibi_slopes": _alibi_slopes(layer.num_q_heads)}


def mpt(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    attention = config.part("attn_config")
    # transformers computes these values whatever the config says, and MPT's own code does not.
    assumed = {"attn_type": "multihead_attention", "alibi": True, "alibi_bias_max": 8}
    for key, value in (
        assumed | {"prefix_lm": False, "qk_ln": False, "rope": False, "sliding_window_size": -1}
    ).items():
        attention.require(key, value)
    return bloom(config, index, layer) | {
        "scale": attention.number("softmax_scale", layer.scale),
        "clip_qkv": attention.number("clip_qkv", None),
    }


def deepseek_v3(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {} if config.flag("rope_interleave") or not layer.rope else {"rope": replace(layer.rope, style="neox")}


def gemma4(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    """The last layers compute no keys. They read the cache of the last one of their type that does.

    Only in the layers with a window do an image's tokens see each other.
    """
    if config.get("use_bidirectional_attention") not in (None, False, "vision"):
        raise config.refusal("use_bidirectional_attention", config.get("use_bidirectional_attention"))
    types = config.get("layer_types")
    owners = len(types) - config.count("num_kv_shared_layers", 0, highest=len(types), lowest=0)
    source = max((other for other in range(owners) if types[other] == types[index]), default=None)
    if source is None:
        raise config.refusal("num_kv_shared_layers", config.get("num_kv_shared_layers"))
    spans = config.get("use_bidirectional_attention") == "vision" and layer.window is not None
    return {"scale": 1.0, "kv_source": source if index >= owners else None, "image_spans": spans}


def granite_hybrid(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    rotates = config.get("position_embedding_type") == "rope"
    return granite(config, index, layer) | ({} if rotates else {"rope": None})


def granite_swa(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return granite(config, index, layer) | theta_by_layer(config, index, layer) | {"sinks": True}


def theta_by_layer(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    """0 means no RoPE. Where the file has no list, the class's says only which layers rotate."""
    entry = config.entry("layer_rope_theta", index)
    if not entry.get("layer_rope_theta") or not layer.rope:
        return {"rope": None}
    if not config.stated.get("layer_rope_theta"):
        return {}
    theta = entry.number("layer_rope_theta")
    return {"rope": replace(layer.rope, theta=theta, scaling={**(layer.rope.scaling or {}), "rope_theta": theta})}


def flint(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return rope_in_windows(config, index, layer) | {"sinks": True}


def cohere2_moe(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    dense = config.per_layer("mlp_layer_types", index) == "dense"
    always = dense and config.get("prefix_dense_sliding_window_pattern") == 1
    return {} if always else rope_in_windows(config, index, layer)


def beam(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {} if layer.rope else {"query_scale": PowerQueryScale(0.1, 2048, offset=1)}


def molmo2(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    if index in config.get("rope_scaling_layers", [index]) or not layer.rope:
        return {}
    return {"rope": replace(layer.rope, scaling=None)}


def mimo(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    slides, v_size = bool(layer.window), config.count("v_head_dim")
    sinks = config.flag("add_swa_attention_sink_bias" if slides else "add_full_attention_sink_bias", slides)
    return {"sinks": sinks, "v_size": None if v_size == layer.head_size else v_size}


def mimo_sizes(config: Config, index: int) -> dict[str, Any]:
    if config.per_layer("layer_types", index) != SLIDING:
        return {}
    sizes = {key: config.count(key) for key in ("num_attention_heads", "head_dim", "v_head_dim")}
    sizes["num_key_value_heads"] = 2 * config.count("num_key_value_heads")
    return {key: config.count(f"swa_{key}", size) for key, size in sizes.items()}


def gemma4_sizes(config: Config, index: int) -> dict[str, Any]:
    """The class reads the count only with attention_k_eq_v, which is off where a file leaves it out."""
    heads = config.stated.get("num_global_key_value_heads")
    overlooked = heads and config.stated.get("attention_k_eq_v") is None
    return {"num_key_value_heads": heads} if overlooked and config.per_layer("layer_types", index) != SLIDING else {}


def step3p5(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    """Of the windowed layers' own settings, the class takes only the number of query heads."""
    if layer.window:
        own = config.without_defaults().part("attention_other_setting", {})
        sizes = {"num_attention_groups": layer.num_kv_heads, "head_dim": layer.head_size}
        for key, value in (sizes | {"attention_type": SLIDING}).items():
            own.require(key, value)
    return gemma3(config, index, layer)


def laguna_sizes(config: Config, index: int) -> dict[str, Any]:
    return {"num_attention_heads": config.per_layer("num_attention_heads_per_layer", index)}


def kimi_linear(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    config.require("mla_use_nope", True)
    return {}


def sparse(config: Config, index: int, layer: Layer, *, style: str, rotates_last: bool = False) -> dict[str, Any]:
    """`style` is the indexer's pairing, which need not be the layer's."""
    assert layer.rope
    top_k, size = config.count("index_topk"), config.count("index_head_dim", lowest=layer.rope.rotary_dim)
    role = _indexer_role(config, index)
    if role not in ("full", "shared") or (role, index) == ("shared", 0):
        raise config.refusal(f"indexer_types[{index}]", role)
    rope = replace(layer.rope, style="gptj" if config.flag("indexer_rope_interleave", style == "gptj") else "neox")
    indexer = Indexer(config.count("index_n_heads"), size, rope, size - rope.rotary_dim if rotates_last else 0)
    return {"top_k": top_k, "indexer": indexer if role == "full" else None}


def hy_v4(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return sparse(config, index, layer, style="gptj", rotates_last=True) | {"sinks": True}


def phimoe_scaling(rope: Config, size: int, max_len: int | None) -> dict[str, Any]:
    if rope.get("rope_type") == "default":
        return dict(rope.values)
    long = (max_len or 0) > rope.count("original_max_position_embeddings")
    magnitude = rope.number("long_mscale" if long else "short_mscale")
    return {**rope.values, "long_mscale": None, "short_mscale": None, "attention_factor": magnitude}


def hunyuan_scaling(rope: Config, size: int, max_len: int | None) -> dict[str, Any]:
    """`alpha` raises theta once, and then the other keys mean nothing."""
    if rope.get("rope_type") != "dynamic" or not rope.get("alpha"):
        return dict(rope.values)
    return {"rope_theta": rope.number("rope_theta") * rope.number("alpha") ** (size / max(1, size - 2))}


def ernie_axes(section: Any, pairs: int) -> tuple[int, ...]:
    """The section lists height, width and time. The first two take turns, and time has the last pairs."""
    listed = in_sections(section, pairs)
    if section[0] != section[1]:
        raise SpecError(f"mrope_section={section!r} must give height and width the same number of pairs")
    return tuple(0 if axis == 2 else 1 + pair % 2 for pair, axis in enumerate(listed))


def _indexer_role(config: Config, index: int) -> Any:
    """A pattern or a period stands in for the list, also where the family's class knows neither."""
    stated = config.without_defaults()
    if not stated.get("indexer_types"):
        if pattern := stated.get("index_topk_pattern"):
            listed = stated.changed({"index_topk_pattern": [*pattern] if isinstance(pattern, str) else pattern})
            role = listed.per_layer("index_topk_pattern", index)
            return {"F": "full", "S": "shared"}.get(str(role), role)
        if period := stated.count("index_topk_freq", 0, lowest=0):
            since = max(index + 1 - stated.count("index_skip_topk_offset", 2, lowest=0), 0)
            return "shared" if since % period else "full"
    return config.per_layer("indexer_types", index) if config.get("indexer_types") else "full"


def _rotates(config: Config, index: int) -> bool | None:
    return config.entry("no_rope_layers", index).flag("no_rope_layers")  # despite the name, 1 means RoPE


def _alibi_slopes(heads: int) -> tuple[float, ...]:
    """Returns a geometric series for the largest power of two, then the midpoints of that series for the
    other heads.
    """
    whole = 2 ** int(math.log2(heads))
    steps = [*range(1, whole + 1), *(extra + 0.5 for extra in range(heads - whole))]
    return tuple(2 ** (-8 * step / whole) for step in steps)
