"""Multimodal models, and the refusals of what is not known."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import transformers
from transformers.models.auto.configuration_auto import model_type_to_module_name

import xqajit
from xqajit.jit.op import spec_types
from xqajit.models.families import BEYOND_LAYERS, FAMILIES
from xqajit.models.wrappers import CHANGES_ATTENTION, WITH_IMAGE_SPANS

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
SIZES = {"hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 2, "num_hidden_layers": 2}
SECTIONS = {"rope_theta": 5e5, "rope_scaling": {"type": "mrope", "mrope_section": [20, 22, 22]}}


def layers_of(model_type, **keys):
    return xqajit.read_model({"model_type": model_type, **keys}).layers


@pytest.mark.parametrize(
    ("wrapper", "keys", "decoder"),
    [
        ("internvl", {"text_config": SIZES | {"model_type": "qwen3"}}, "qwen3"),
        ("internvl", {"text_config": SIZES}, "qwen2"),
        ("internvl_chat", {"llm_config": SIZES | {"model_type": "qwen2"}}, "qwen2"),
        ("kimi_k25", {"text_config": SIZES | {"model_type": "kimi_k2"}}, "deepseek_v3"),
        ("kimi_k3", {"text_config": SIZES | {"model_type": "kimi_linear"}}, "kimi_linear"),
        ("mimo", SIZES | {"sliding_window": 32768, "use_sliding_window": False, "use_mrope": False}, "qwen2"),
        ("minimax_m1", SIZES | {"attn_type_list": [1, 0]}, "minimax"),
        ("internvl", {"hidden_size": 3, "llm_config": SIZES | {"model_type": "qwen3"}}, "qwen3"),
        ("vibevoice", {"decoder_config": SIZES | {"model_type": "qwen2"}}, "qwen2"),
        ("internvl", {"text_config": {}, "llm_config": SIZES | {"model_type": "qwen3"}}, "qwen3"),
        ("qwen3_asr", {"thinker_config": {"text_config": SIZES | {"model_type": "qwen3"}}}, "qwen3_vl_text"),
        ("phi4mm", SIZES, "phi3"),
        ("qwen3_vl", {"text_config": SIZES | {"model_type": "qwen3_vl"}}, "qwen3_vl_text"),
        ("qwen2_5_omni", {"thinker_config": {"text_config": SIZES}}, "qwen2_5_omni_text"),
        ("qwen2_vl", SIZES | {"vision_config": {"hidden_size": 3}}, "qwen2_vl_text"),
    ],
)
def test_a_wrapper_is_its_decoder(wrapper, keys, decoder):
    assert layers_of(wrapper, **keys) == layers_of(decoder, **SIZES)


def test_keys_at_the_top_reach_the_decoder():
    text = SIZES | SECTIONS
    scaled = layers_of("qwen2_5_vl_text", **text | {"rope_scaling": SECTIONS["rope_scaling"] | YARN})
    assert layers_of("qwen2_5_vl", **text, text_config=text) == layers_of("qwen2_5_vl_text", **text) != scaled
    assert layers_of("qwen2_5_vl", text_config=text, rope_scaling=YARN) == scaled
    with pytest.raises(xqajit.SpecError, match="for its decoder"):
        layers_of("qwen2_5_vl", text_config=text, rope_theta=7)


def test_parameters_at_the_top_fill_in_the_decoders_and_never_lose_in_silence():
    text, top = SIZES | {"rope_parameters": {"mrope_section": [20, 22, 22]}}, {"rope_theta": 7}
    rope = layers_of("qwen2_5_vl", text_config=text, rope_parameters=top)[0].rope
    assert (rope.theta, rope.axes.count(0)) == (7, 20)
    for above in (top, top | YARN):
        with pytest.raises(xqajit.SpecError, match="for its decoder"):
            layers_of("qwen2_5_vl", text_config=SIZES | {"rope_parameters": {"rope_theta": 9}}, rope_parameters=above)


def test_a_window_at_the_top_beats_a_default_alone():
    top, text = {"sliding_window": 128, "use_sliding_window": True, "max_window_layers": 0}, {"model_type": "qwen2"}
    assert layers_of("llava", **top, text_config=text)[0].window == 128
    assert layers_of("llava", **top, text_config=text | {"sliding_window": 64})[0].window == 64


def test_an_encoders_sizes_at_the_top_stay_there():
    saved = transformers.MusicFlamingoConfig(text_config=SIZES | {"model_type": "qwen2"}).to_dict()
    assert saved["head_dim"] != 128 and xqajit.read_model(saved).layers == layers_of("qwen2", **SIZES)


@pytest.mark.parametrize("beside", [{}, {"text_config": {}}, {"num_attention_heads": 32}])
def test_a_decoder_under_an_unknown_key_is_not_taken_for_the_default(beside):
    with pytest.raises(xqajit.SpecError, match="needs a text_config"):
        layers_of("qwen3_vl", backbone=SIZES, **beside)


def test_counts_under_another_formats_names_are_refused():
    with pytest.raises(xqajit.SpecError, match="has n_layers, where transformers' format has num_hidden_layers"):
        layers_of("mistral", dim=12288, n_layers=88, n_heads=96, n_kv_heads=8)


def test_sections_may_be_whole_floats():
    as_floats = SECTIONS | {"rope_scaling": {"type": "mrope", "mrope_section": [20.0, 22.0, 22.0]}}
    assert layers_of("qwen2_5_vl", **SIZES, **as_floats) == layers_of("qwen2_5_vl", **SIZES, **SECTIONS)


def test_a_wrappers_own_defaults_count():
    assert layers_of("voxtral", text_config={})[0].rope.theta == 1e8
    assert layers_of("voxtral", text_config={"rope_parameters": {"rope_theta": 5}})[0].rope.theta == 5


@pytest.mark.slow
def test_every_wrapper_of_a_known_decoder_is_read_unless_it_changes_attention():
    count = 0
    for name in transformers.CONFIG_MAPPING:
        spec = (transformers.CONFIG_MAPPING[name].sub_configs_defaults or {}).get("text_config")
        if not spec or spec.model_type not in FAMILIES or name in CHANGES_ATTENTION:
            continue
        text = spec.default_config.to_dict()
        if spec.model_type.startswith(("glm4v", "qwen3_omni", "cohere_compass")):  # their defaults are no model's
            text = SIZES | {"partial_rotary_factor": 0.5} if "glm" in name else SIZES | {"rope_theta": 1e4}
        model = xqajit.read_model({"model_type": name, "text_config": text})
        spans = {"image_spans": True} if name in WITH_IMAGE_SPANS else {}
        decoder = layers_of(**text | {"model_type": spec.model_type})
        assert model.layers == tuple(replace(layer, **spans) for layer in decoder), name
        assert model == xqajit.read_model({"model_type": name, "llm_config": text}), name
        folder = Path(transformers.__file__).parent / "models" / model_type_to_module_name(name)
        code = "".join(path.read_text() for path in folder.glob("modeling_*.py"))
        widens_mask = re.search("block_sequence_ids|or_mask_function", code)
        # Gemma 4's decoder says so itself, and the other does it in its encoder.
        assert not widens_mask or name in (*WITH_IMAGE_SPANS, "gemma4", "gemma4_unified", "deepseek_ocr2"), name
        count += 1
    assert count > 80


def test_the_way_out_of_a_refusal_works():
    text = {"model_type": "llama"}
    with pytest.raises(xqajit.SpecError, match="pass its text_config"):
        layers_of("novel_vl", text_config=text)
    assert xqajit.read_model(text)
    with pytest.raises(xqajit.SpecError, match=r"'novel_vl' is not a family.*--head-size") as raised:
        layers_of("novel_vl", text_config={"model_type": "novel"})
    assert "text_config" not in str(raised.value) and len(str(raised.value)) < 250


def test_a_refused_mla_model_is_not_sent_to_kernels_that_lack_its_size():
    with pytest.raises(xqajit.SpecError, match="MLA: --op mla, MlaSpec"):
        layers_of("deepseek_v3", sliding_window=64)


@pytest.mark.parametrize("name", [*CHANGES_ATTENTION, *BEYOND_LAYERS])
def test_what_a_layer_cannot_say_is_refused_with_the_reason(name):
    with pytest.raises(xqajit.SpecError, match="which a layer cannot say") as raised:
        layers_of(name, text_config={"model_type": "gemma"})
    assert set(re.findall(r"--op (\w+)", str(raised.value))) <= set(spec_types())


def test_a_family_that_this_transformers_lacks(monkeypatch):
    monkeypatch.setattr(transformers, "CONFIG_MAPPING", {})
    for config in ({"model_type": "lfm3"}, {"model_type": "lfm3_vl", "text_config": {"model_type": "lfm3"}}):
        with pytest.raises(xqajit.SpecError, match="later transformers"):
            xqajit.read_model(config)
