"""The families that xqajit knows, by their model_type."""

from dataclasses import replace
from functools import partial

from xqajit.models import quirks, recurrence, spellings
from xqajit.models.family import Axes, Family
from xqajit.models.layer_types import CHUNKED, EXTERNAL, FULL, HYBRID, HYBRID_SLIDING, INDEXED, SLIDING
from xqajit.ops.rope.axes import in_sections, in_turns

_QWEN2_AXES = Axes(in_sections, (16, 24, 24))
_QWEN3_AXES = Axes(in_turns, (24, 20, 20))
_GLM_AXES = Axes(in_sections, (8, 12, 12))

_LLAMA = Family()
_NORMED = Family(qk_norm=True)
_GRANITE = Family(quirk=quirks.granite)
_MISTRAL = Family(all_slide=True)
_MIXED = Family(types=(FULL, SLIDING))
_HYBRID = Family(types=(FULL, *EXTERNAL))
_MIXED_HYBRID = Family(types=(FULL, SLIDING, *EXTERNAL))
_GPT = Family(style=None, grouped=False, own_head_size=False)
_DEEPSEEK = Family(kind="mla", style="gptj")
_DEEPSEEK_V3 = replace(_DEEPSEEK, quirk=quirks.deepseek_v3)
_SPARSE = replace(_DEEPSEEK, types=(INDEXED,))
_QWEN3_NEXT = replace(_HYBRID, qk_norm=True, partial=True, recurrence=recurrence.delta_net)
_EXAONE4 = replace(_MIXED, qk_norm=True, respell=spellings.exaone, quirk=quirks.exaone4)
_GEMMA3 = replace(_MIXED, qk_norm=True, window_theta="rope_local_base_freq")
_GEMMA4 = replace(
    _GEMMA3, per_layer=("head_dim", "num_key_value_heads"), layer_config=quirks.gemma4_sizes, quirk=quirks.gemma4
)
_MIMO = replace(
    _MIXED,
    partial=True,
    window_theta="swa_rope_theta",
    unused=("attention_chunk_size",),
    respell=spellings.mimo,
    layer_config=quirks.mimo_sizes,
    quirk=quirks.mimo,
)
_STEP = replace(
    _MIXED,
    qk_norm=True,
    partial=True,
    per_layer=("num_attention_heads",),
    respell=spellings.step3p5,
    quirk=quirks.step3p5,
)

FAMILIES = {
    "afmoe": replace(_MIXED, qk_norm=True, quirk=quirks.rope_in_windows),
    "apertus": _NORMED,
    "apertus1p5_text": _NORMED,
    "arcee": _LLAMA,
    "aria_text": _LLAMA,
    "axk1": _DEEPSEEK_V3,
    "axk2": replace(_SPARSE, quirk=partial(quirks.sparse, style="neox")),
    "bailing_hybrid": replace(_HYBRID, kind="mla", style="gptj", unused=("use_qk_norm",), recurrence=recurrence.kda),
    "bamba": replace(_HYBRID, partial=True, recurrence=recurrence.hybrid_mamba2),
    "beam": replace(_MIXED, qk_norm=True, optional_rope=True, quirk=quirks.beam),
    "bitnet": _LLAMA,
    "bloom": replace(_GPT, quirk=quirks.bloom),
    "codegen": replace(_GPT, quirk=quirks.gptj),
    "cohere": Family(style="gptj", qk_norm="use_qk_norm"),
    "cohere2": replace(_MIXED, style="gptj", quirk=quirks.rope_in_windows),
    "cohere2_moe": replace(_MIXED, style="gptj", quirk=quirks.cohere2_moe),
    "cohere_compass_text": replace(_MIXED, axes=_QWEN3_AXES, optional_rope=True),
    "cosmos3_edge_text": Family(axes=_QWEN3_AXES),
    "cwm": _MIXED,
    "deepseek_ocr2_text": _LLAMA,
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": _DEEPSEEK_V3,
    "deepseek_v32": replace(_SPARSE, quirk=partial(quirks.sparse, style="neox")),
    "dory": replace(_MIXED_HYBRID, qk_norm=True),
    "dots1": replace(_MIXED, qk_norm=True),
    "emu3_text_model": _LLAMA,
    "ergo": replace(_MIXED, style="gptj", own_head_size=False, qk_norm=True, optional_rope=True),
    "ernie4_5": Family(style="gptj"),
    "ernie4_5_moe": Family(style="gptj"),
    "ernie4_5_vl_moe_text": Family(style="gptj", axes=Axes(quirks.ernie_axes, (22, 22, 20))),
    "exaone": _LLAMA,
    "exaone4": _EXAONE4,
    "exaone_moe": _EXAONE4,
    "falcon": replace(_GPT, style="neox", quirk=quirks.falcon),
    "falcon_h1": Family(types=(HYBRID,), recurrence=recurrence.hybrid_mamba2),
    "flex_olmo": _NORMED,
    "flint": replace(_MIXED, qk_norm=True, quirk=quirks.flint),
    "gemma": _LLAMA,
    "gemma2": replace(_MIXED, quirk=quirks.gemma2),
    "gemma3_text": replace(_GEMMA3, quirk=quirks.gemma3),
    "gemma3n_text": replace(_GEMMA3, unused=("query_pre_attn_scalar",), quirk=quirks.gemma4),
    "gemma4_text": _GEMMA4,
    "gemma4_unified_text": _GEMMA4,
    "glm": Family(style="gptj", partial=True),
    "glm4": Family(style="gptj", partial=True),
    "glm4_moe": Family(partial=True, qk_norm="use_qk_norm"),
    "glm4_moe_lite": _DEEPSEEK_V3,
    "glm4v_moe_text": Family(partial=True, axes=_GLM_AXES),
    "glm4v_text": Family(style="gptj", partial=True, own_head_size=False, axes=_GLM_AXES),
    "glm_moe_dsa": replace(_SPARSE, quirk=partial(quirks.sparse, style="gptj")),
    "glm_ocr_text": Family(style="gptj", partial=True, axes=_GLM_AXES),
    "gpt2": replace(_GPT, quirk=quirks.gpt2),
    "gpt_bigcode": replace(_GPT, quirk=quirks.gpt_bigcode),
    "gpt_neo": replace(_GPT, quirk=quirks.gpt_neo),
    "gpt_neox": replace(_GPT, style="neox", partial=True),
    "gpt_oss": replace(_MIXED, quirk=quirks.with_sinks),
    "gptj": replace(_GPT, quirk=quirks.gptj),
    "granite": _GRANITE,
    "granite4_vision_text": _GRANITE,
    "granite_docling_text": _GRANITE,
    "granite_swa": replace(_MIXED, quirk=quirks.granite_swa),
    "granitemoe": _GRANITE,
    "granitemoe_swa": replace(_MIXED, quirk=quirks.granite_swa),
    "granitemoehybrid": replace(_HYBRID, quirk=quirks.granite_hybrid, recurrence=recurrence.hybrid_mamba2),
    "granitemoeshared": _GRANITE,
    "helium": Family(style="gptj"),
    "hunyuan_v1_dense": Family(qk_norm=True, rescale=quirks.hunyuan_scaling),
    "hunyuan_v1_moe": Family(qk_norm=True, rescale=quirks.hunyuan_scaling),
    "hy_v3": _NORMED,
    "hy_v4": replace(_SPARSE, quirk=quirks.hy_v4),
    "hyperclovax": _GRANITE,
    "internlm3": _LLAMA,
    "iquestcoder": _LLAMA,
    "jais2": _LLAMA,
    "jamba": replace(_HYBRID, style=None),
    "kimi_linear": replace(_HYBRID, kind="mla", style=None, quirk=quirks.kimi_linear, recurrence=recurrence.kda),
    "kolibri1": replace(_MIXED, qk_norm=True, quirk=quirks.exaone4),
    "laguna": replace(_MIXED, qk_norm=True, partial=True, layer_config=quirks.laguna_sizes),
    "lara_mini": replace(_MIXED_HYBRID, qk_norm=True, quirk=quirks.rope_in_windows, recurrence=recurrence.delta_net),
    "lfm2": replace(_HYBRID, qk_norm=True, respell=spellings.lfm2),
    "lfm2_moe": replace(_HYBRID, qk_norm=True, respell=spellings.lfm2),
    "lfm3": replace(_MIXED_HYBRID, qk_norm=True),
    "llama": Family(respell=spellings.free_heads),
    "llama4_text": Family(types=(FULL, CHUNKED), style="gptj", qk_norm="use_qk_norm", quirk=quirks.llama4),
    "longcat_flash": _DEEPSEEK,
    "mamba2": Family(types=("linear_attention",), style=None, recurrence=recurrence.mamba2),
    "mellum": replace(_MIXED, qk_norm=True),
    "mimo_v2_flash": _MIMO,
    "minicpm3": Family(kind="mla"),
    "minicpm5_moe": _LLAMA,
    "minimax": replace(_HYBRID, all_slide=True, partial=True, respell=spellings.minimax),
    "minimax_m2": Family(partial=True, qk_norm=True, respell=spellings.minimax),
    "ministral": _MIXED,
    "ministral3": replace(_MISTRAL, scales_queries=True),
    "mistral": _MISTRAL,
    "mistral4": replace(_DEEPSEEK_V3, scales_queries=True),
    "mixtral": _MISTRAL,
    "molmo2_text": Family(qk_norm=True, quirk=quirks.molmo2),
    "molmo3_text": _NORMED,
    "mpt": replace(_GPT, quirk=quirks.mpt),
    "muse_glimmer_text": replace(_MIXED, qk_norm=True, quirk=quirks.theta_by_layer),
    "muse_spark_text": replace(_MIXED, qk_norm=True, quirk=quirks.theta_by_layer),
    "nemotron": Family(partial=True, respell=spellings.nemotron),
    "nemotron_h": replace(_HYBRID, style=None, recurrence=recurrence.nemotron_mamba2),
    "olmo": Family(quirk=quirks.clipped),
    "olmo2": _NORMED,
    "olmo3": replace(_MIXED, qk_norm=True),
    "olmo_hybrid": replace(_HYBRID, qk_norm=True, optional_rope=True, recurrence=recurrence.delta_net),
    "olmoe": Family(qk_norm=True, quirk=quirks.clipped),
    "opt": _GPT,
    "paddleocr_vl_text": Family(axes=_QWEN2_AXES),
    "param2moe": Family(partial=True, qk_norm="use_qk_norm"),
    "persimmon": replace(_GPT, style="neox", partial=True, qk_norm="qk_layernorm"),
    "phi": Family(partial=True, qk_norm="qk_layernorm"),
    "phi3": replace(_MISTRAL, partial=True),
    "phi4_multimodal": replace(_MISTRAL, partial=True),
    "phimoe": replace(_MISTRAL, rescale=quirks.phimoe_scaling),
    "qwen2": _MIXED,
    "qwen2_5_omni_text": replace(_MIXED, axes=_QWEN2_AXES),
    "qwen2_5_vl_text": replace(_MIXED, own_head_size=False, axes=_QWEN2_AXES),
    "qwen2_moe": _MIXED,
    "qwen2_vl_text": replace(_MIXED, own_head_size=False, axes=_QWEN2_AXES),
    "qwen3": replace(_MIXED, qk_norm=True),
    "qwen3_5_moe_text": replace(_QWEN3_NEXT, axes=Axes(in_turns, (11, 11, 10))),
    "qwen3_5_text": replace(_QWEN3_NEXT, axes=Axes(in_turns, (11, 11, 10))),
    "qwen3_moe": replace(_MISTRAL, qk_norm=True),
    "qwen3_next": _QWEN3_NEXT,
    "qwen3_omni_moe_text": Family(qk_norm=True, axes=_QWEN3_AXES),
    "qwen3_vl_moe_text": Family(qk_norm=True, axes=_QWEN3_AXES),
    "qwen3_vl_text": Family(qk_norm=True, axes=_QWEN3_AXES),
    "rwkv6": Family(kind="rwkv6"),
    "sarvam_mla": replace(_DEEPSEEK_V3, unused=("use_qk_norm",)),
    "sarvam_moe": Family(partial=True, qk_norm="use_qk_norm"),
    "seed_oss": _LLAMA,
    "smollm3": replace(_MIXED, quirk=quirks.smollm3),
    "solar_open": _LLAMA,
    "stablelm": Family(partial=True, own_head_size=False, qk_norm="qk_layernorm"),
    "starcoder2": _MISTRAL,
    "step3p5": _STEP,
    "vaultgemma": replace(_MIXED, quirk=quirks.gemma2),
    "voxtral_realtime_text": _MISTRAL,
    "youtu": _DEEPSEEK_V3,
    "zaya": Family(types=(HYBRID, HYBRID_SLIDING), qk_norm=True, partial=True),
}

# Drafts are plain layers that take their window and their rotation from the model that they draft for.
DRAFT_HEAD = replace(_MIXED, partial=True, axes=Axes(), respell=spellings.free_heads)

# Names for another family's decoder.
ALIASES = {
    "exaone4_5_text": "exaone4",
    "kimi_k2": "deepseek_v3",
    "mimo": "qwen2",
    "mimo_v2": "mimo_v2_flash",
    "minimax_m1": "minimax",
    "minimax_text_01": "minimax",
    "phi4mm": "phi3",
}

BY_BLOCKS = "selects whole blocks of tokens"
# What a family does that a layer cannot say.
BEYOND_LAYERS = {
    "deepseek_v4": "attends to compressed keys",
    "deepseek_v41": "attends to compressed keys",
    "dots3_note_text": "has MLA layers with a window",
    "glm5_next_text": BY_BLOCKS,
    "hrm_text": "lets the tokens of a prompt see each other",
    "inkling_text": "adds a learnt bias for each distance",
    "kolibri1_1": BY_BLOCKS,
    "minimax_m3": BY_BLOCKS,
    "minimax_m3_vl_text": BY_BLOCKS,
    "mistral_large4_text": "keeps its RoPE frequencies in its weights",
    "mllama_text_model": "has layers of cross-attention",
    "nanochat": "turns RoPE's pairs backwards",
    "qwen4_moe_text": BY_BLOCKS,
    "qwen4_text": BY_BLOCKS,
}
