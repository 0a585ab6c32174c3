"""What each family's modelling code decides, and so its config does not say."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from xqajit.models.config import Config
from xqajit.models.layer import Layer, QueryScale
from xqajit.ops.rope import Rope

# Gives the fields of layer `index` that differ from those of a Llama layer.
Quirk = Callable[[Config, int, Layer], dict[str, Any]]


@dataclass(frozen=True)
class Family:
    kind: str = "gqa"
    style: str | None = "neox"  # how RoPE pairs elements; None where the config has no rope_parameters
    partial: bool = False  # rotates only partial_rotary_factor of a head
    grouped: bool = True  # reads num_key_value_heads
    own_head_size: bool = True  # reads head_dim
    windows: str | None = None  # "every_layer" has sliding_window, or "layer_types" says which do
    qk_norm: bool | str = False  # or the key that says
    quirk: Quirk = lambda config, index, layer: {}


def _gemma2(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return _gemma3(config, index, layer) | {"softcap": config.number("attn_logit_softcapping", None)}


def _gemma3(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"scale": config.number("query_pre_attn_scalar") ** -0.5}


def _granite(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"scale": config.number("attention_multiplier")}


def _clipped(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"clip_qkv": config.number("clip_qkv", None)}


def _gpt_oss(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"sinks": True}


def _cohere2(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {} if layer.window else {"rope": None}


def _exaone4(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return _cohere2(config, index, layer) if config.get("sliding_window") else {}


def _smollm3(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {} if config.per_layer("no_rope_layers", index) else {"rope": None}  # despite the name, 1 means RoPE


def _llama4(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    config.get("attention_chunk_size")  # layer_types may leave it unused
    tuned = config.get("attn_temperature_tuning") and config.get("attn_scale")
    if config.per_layer("no_rope_layers", index):
        return {}
    query_scale = QueryScale(config.number("attn_scale"), config.count("floor_scale"), offset=1) if tuned else None
    return {"rope": None, "qk_norm": False, "query_scale": query_scale}


def _ministral3(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    rope = config.part("rope_parameters")
    if not rope.get("llama_4_scaling_beta"):
        return {}
    strength, period = rope.number("llama_4_scaling_beta"), rope.count("original_max_position_embeddings")
    return {"query_scale": QueryScale(strength, period)}


def _gpt2(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    scale = layer.head_size**-0.5 if config.get("scale_attn_weights") else 1.0
    return {"scale": scale / (index + 1 if config.get("scale_attn_by_inverse_layer_idx") else 1)}


def _gpt_bigcode(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    config.require("scale_attn_by_inverse_layer_idx", False)
    return _gpt2(config, index, layer) | {"num_kv_heads": 1 if config.get("multi_query") else layer.num_q_heads}


def _gpt_neo(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    local = config.per_layer("attention_layers", index) == "local"
    return {"scale": 1.0, "window": config.count("window_size") if local else None}


def _gptj(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"rope": Rope(config.count("rotary_dim", highest=layer.head_size), style="gptj")}


def _falcon(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    if config.get("new_decoder_architecture"):
        heads = {"num_kv_heads": config.count("num_kv_heads")}
    else:
        heads = {"num_kv_heads": 1 if config.get("multi_query") else layer.num_q_heads}
    if not config.get("alibi"):
        return heads
    # Falcon scales the bias together with q·k.
    slopes = tuple(slope * layer.head_size**-0.5 for slope in _alibi_slopes(layer.num_q_heads))
    return heads | {"rope": None, "alibi_slopes": slopes}


def _bloom(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {"alibi_slopes": _alibi_slopes(layer.num_q_heads)}


def _mpt(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    attention = config.part("attn_config")
    # transformers computes these values whatever the config says, and MPT's own code does not.
    assumed = {"attn_type": "multihead_attention", "alibi": True, "alibi_bias_max": 8}
    for key, value in (
        assumed | {"prefix_lm": False, "qk_ln": False, "rope": False, "sliding_window_size": -1}
    ).items():
        attention.require(key, value)
    return _bloom(config, index, layer) | {
        "scale": attention.number("softmax_scale", layer.scale),
        "clip_qkv": attention.number("clip_qkv", None),
    }


def _deepseek_v3(config: Config, index: int, layer: Layer) -> dict[str, Any]:
    return {} if config.get("rope_interleave") or not layer.rope else {"rope": replace(layer.rope, style="neox")}


def _alibi_slopes(heads: int) -> tuple[float, ...]:
    """A geometric series for the largest power of two, then the midpoints of that series for the other heads."""
    whole = 2 ** int(math.log2(heads))
    steps = [*range(1, whole + 1), *(extra + 0.5 for extra in range(heads - whole))]
    return tuple(2 ** (-8 * step / whole) for step in steps)


_LLAMA = Family()
_MISTRAL = Family(windows="every_layer")
_MIXED = Family(windows="layer_types")
_GPT = Family(style=None, grouped=False, own_head_size=False)
_DEEPSEEK = Family(kind="mla", style="gptj")

FAMILIES = {
    "apertus": Family(qk_norm=True),
    "arcee": _LLAMA,
    "bloom": replace(_GPT, quirk=_bloom),
    "codegen": replace(_GPT, quirk=_gptj),
    "cohere": Family(style="gptj", qk_norm="use_qk_norm"),
    "cohere2": replace(_MIXED, style="gptj", quirk=_cohere2),
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": replace(_DEEPSEEK, quirk=_deepseek_v3),
    "dots1": replace(_MIXED, qk_norm=True),
    "ernie4_5": Family(style="gptj"),
    "ernie4_5_moe": Family(style="gptj"),
    "exaone4": replace(_MIXED, qk_norm=True, quirk=_exaone4),
    "falcon": replace(_GPT, style="neox", quirk=_falcon),
    "gemma": _LLAMA,
    "gemma2": replace(_MIXED, quirk=_gemma2),
    "gemma3_text": replace(_MIXED, qk_norm=True, quirk=_gemma3),
    "glm": Family(style="gptj", partial=True),
    "glm4": Family(style="gptj", partial=True),
    "glm4_moe": Family(partial=True, qk_norm="use_qk_norm"),
    "glm4_moe_lite": replace(_DEEPSEEK, quirk=_deepseek_v3),
    "gpt2": replace(_GPT, quirk=_gpt2),
    "gpt_bigcode": replace(_GPT, quirk=_gpt_bigcode),
    "gpt_neo": replace(_GPT, quirk=_gpt_neo),
    "gpt_neox": replace(_GPT, style="neox", partial=True),
    "gpt_oss": replace(_MIXED, quirk=_gpt_oss),
    "gptj": replace(_GPT, quirk=_gptj),
    "granite": Family(quirk=_granite),
    "granitemoe": Family(quirk=_granite),
    "helium": Family(style="gptj"),
    "llama": _LLAMA,
    "llama4_text": Family(style="gptj", windows="layer_types", qk_norm="use_qk_norm", quirk=_llama4),
    "minimax_m2": Family(partial=True, qk_norm=True),
    "ministral": _MIXED,
    "ministral3": replace(_MISTRAL, quirk=_ministral3),
    "mistral": _MISTRAL,
    "mixtral": _MISTRAL,
    "mpt": replace(_GPT, quirk=_mpt),
    "nemotron": Family(partial=True),
    "olmo": Family(quirk=_clipped),
    "olmo2": Family(qk_norm=True),
    "olmo3": replace(_MIXED, qk_norm=True),
    "olmoe": Family(qk_norm=True, quirk=_clipped),
    "opt": _GPT,
    "persimmon": replace(_GPT, style="neox", partial=True, qk_norm="qk_layernorm"),
    "phi": Family(partial=True, qk_norm="qk_layernorm"),
    "phi3": replace(_MISTRAL, partial=True),
    "phimoe": _MISTRAL,
    "qwen2": _MIXED,
    "qwen2_moe": _MIXED,
    "qwen3": replace(_MIXED, qk_norm=True),
    "qwen3_moe": replace(_MISTRAL, qk_norm=True),
    "rwkv6": Family(kind="rwkv6"),
    "seed_oss": _LLAMA,
    "smollm3": replace(_MIXED, quirk=_smollm3),
    "stablelm": Family(partial=True, own_head_size=False, qk_norm="qk_layernorm"),
    "starcoder2": _MISTRAL,
}

# Names for another family's decoder.
ALIASES = {"kimi_k2": "deepseek_v3"}

# Multimodal models, each with the family of a text_config that does not name one.
WRAPPERS = {"gemma3": "gemma3_text", "llama4": "llama4_text", "llava": "llama", "mistral3": "mistral"}
