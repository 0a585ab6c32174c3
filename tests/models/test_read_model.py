"""Where a config comes from, and what is refused."""

import json
import sys
from dataclasses import replace

import huggingface_hub
import pytest

import xqajit
from tests.models.settings import longrope
from tests.models.tiny import tiny_config
from xqajit.integrations.vllm.kernels import specs as vllm_specs


def config_of(family, **changes):
    return json.loads(tiny_config(family).to_json_string()) | changes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_every_source_gives_the_same_model(tmp_path, encoding):
    config = config_of("gemma2", note="naïve 模型")
    file = tmp_path / "config.json"
    file.write_text(json.dumps(config, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    expected = xqajit.read_model(config)
    assert [layer.window for layer in expected.layers] == [5, None, 5, None]
    for source in (file, str(file), tmp_path, str(tmp_path), tiny_config("gemma2")):
        assert xqajit.read_model(source) == expected


def test_the_callers_dict_is_left_alone():
    config = {"model_type": "llama", "rope_scaling": {"type": "linear", "factor": 2.0}}
    xqajit.read_model(config)
    assert config == {"model_type": "llama", "rope_scaling": {"type": "linear", "factor": 2.0}}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub with one model. It lists what was asked of it."""
    asked = []
    (tmp_path / "hub.json").write_text(json.dumps(config_of("qwen3")))

    def download(name, file):
        asked.append((name, file))
        if name != "maker/model":
            raise OSError("404: repository not found")
        return str(tmp_path / "hub.json")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    return asked


def test_only_json_is_fetched_from_the_hub(hub):
    assert xqajit.read_model("maker/model").family == "qwen3"
    assert hub == [("maker/model", file) for file in ("config.json", "hf_quant_config.json", "kv_cache_scales.json")]
    with pytest.raises(xqajit.SpecError, match=r"no such file or folder: maker/modle.*404"):
        xqajit.read_model("maker/modle")


@pytest.mark.parametrize("path", ["confg.json", "./lama", "/no/such/folder", "models/lama", "a/b/c", "models", "a b"])
def test_a_mistyped_path_is_a_missing_file(hub, tmp_path, path):
    (tmp_path / "models").mkdir()
    with pytest.raises(FileNotFoundError, match="no such file") as raised:
        xqajit.read_model(path)
    assert isinstance(raised.value, xqajit.SpecError) and not hub


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"a": 1,}', "line 1"),
        (b"[]", "JSON object"),
        (b'{"a": "\xe9"}', "utf-8"),
        (b"{}", "no model_type"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(xqajit.SpecError, match=message):
        xqajit.read_model(tmp_path)


@pytest.mark.parametrize("family", ["deepseek_v3", "novel"])
def test_remote_code_never_runs(tmp_path, family):
    (tmp_path / "remote.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": family, "auto_map": {"AutoConfig": "remote.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    if family == "novel":
        with pytest.raises(xqajit.SpecError, match=r"'novel'.*--head-size"):
            xqajit.read_model(tmp_path)
    else:
        assert xqajit.read_model(tmp_path).layers[0].head_size == 576
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llama", {"sliding_window": 8}, "sliding_window=8"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"use_qk_norm": True}, "use_qk_norm"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"rope_scaling": {"rope_type": "novel"}}, "novel"),
        ("llama", {"layer_types": ["sliding_attention"] * 4}, r"layer_types\[0\]"),
        ("llama", {"num_key_value_heads": 4}, "cannot share"),
        ("llama", {"num_key_value_heads": 0}, "num_key_value_heads=0"),
        ("llama", {"num_attention_heads": "6"}, "num_attention_heads"),
        ("llama", {"num_hidden_layers": 10**12}, "num_hidden_layers"),
        ("llama", {"head_dim": 2**16}, "the limit is 4096"),
        ("llama", {"num_attention_heads": 2048, "hidden_size": 2048}, "from 1 to 1024"),
        ("llama", {"rope_parameters": {"rope_theta": 10**400}}, "rope_parameters.rope_theta is a number"),
        ("phi", {"partial_rotary_factor": 1e308}, "partial_rotary_factor is a number"),
        ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 1e-320}}, "factor is a number"),
        ("llama", {"rope_parameters": {"rope_theta": 1e4, "full_attention": 5}}, "full_attention=5 .* JSON object"),
        ("llama", {"to_dict": 1}, "transformers refuses"),
        ("llama", {"model_type": ["llama"]}, "not a family"),
        ("qwen2", {"dual_chunk_attention_config": {"chunk_size": 8}}, "dual_chunk"),
        ("qwen2", {"rope_scaling": {"rope_type": "default", "mrope_section": [2, 3, 3]}}, "mrope_section"),
        ("qwen3", {"layer_types": ["linear_attention"] * 4}, "linear_attention"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}, "rope_"),
        ("gpt_neox", {"num_key_value_heads": 2}, "num_key_value_heads"),
        ("mpt", {"attn_config": {"prefix_lm": True}}, "prefix_lm"),
        ("mpt", {"attn_config": {"alibi_bias_max": 16}}, "alibi_bias_max"),
    ],
)
def test_what_a_layer_cannot_say_is_refused(family, changes, message):
    with pytest.raises(xqajit.SpecError, match=message):
        xqajit.read_model(config_of(family, **changes))


@pytest.mark.parametrize(
    ("wrapper", "family"),
    [("gemma3", "gemma3_text"), ("llama4", "llama4_text"), ("llava", "llama"), ("mistral3", "mistral")],
)
def test_a_multimodal_model_is_its_decoder(wrapper, family):
    decoder = {key: value for key, value in config_of(family).items() if key != "model_type"}
    by_transformers = tiny_config(wrapper, text_config=dict(decoder)).text_config
    model = xqajit.read_model({"model_type": wrapper, "text_config": decoder, "torch_dtype": "float16"})
    layers = tuple(replace(layer, image_spans=False) for layer in model.layers)
    assert (layers, model.dtype) == (xqajit.read_model(by_transformers).layers, "float16")


def test_other_names_for_a_family():
    assert xqajit.read_model({"model_type": "kimi_k2"}) == xqajit.read_model({"model_type": "deepseek_v3"})
    mixed = config_of("mistral", layer_types=["full_attention", "sliding_attention"] * 2)
    assert [layer.window for layer in xqajit.read_model(mixed).layers] == [None, 5, None, 5]


def test_rwkv6_needs_no_transformers(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    config = {"model_type": "rwkv6", "hidden_size": 512, "head_size": 64, "num_hidden_layers": 3}
    assert [(layer.kind, layer.num_q_heads) for layer in xqajit.read_model(config).layers] == [("rwkv6", 8)] * 3
    with pytest.raises(xqajit.SpecError, match="needs a value for head_size"):
        xqajit.read_model(config | {"head_size": None})
    with pytest.raises(xqajit.SpecError, match="extra hf"):
        xqajit.read_model({"model_type": "llama"})


def test_max_len_picks_the_frequencies_but_not_their_magnitude():
    config = tiny_config("phi3", rope_scaling=longrope(8), original_max_position_embeddings=8)
    short, long, default = (xqajit.read_model(config, max_len).layers[0].rope for max_len in (8, 9, None))
    assert (short.inv_freq[0], long.inv_freq[0]) == (1, 0.5) and long == default
    assert short.attention_factor == long.attention_factor == pytest.approx(2**0.5)
    with pytest.raises(xqajit.SpecError, match="max_len=0"):
        xqajit.read_model(config, max_len=0)


@pytest.mark.parametrize(("stated", "dtype"), [("float16", "float16"), ("float32", "bfloat16"), (None, "bfloat16")])
def test_the_type_is_16_bit(stated, dtype):
    assert xqajit.read_model(config_of("llama", dtype=stated)).dtype == dtype


@pytest.mark.parametrize(
    ("text", "message"),
    [("[" * n + "]" * n, "32 levels") for n in (40, 900, 100_000)]
    + [("[" + "[]," * 600_000 + "0]", "1,000,000 values"), ("9" * 4000, "x is a number"), ("9" * 10**6, "digits")],
    ids=lambda text: str(len(text)),
)
def test_an_absurd_file_is_refused(tmp_path, text, message):
    (tmp_path / "config.json").write_text(f'{{"model_type": "llama", "x": {text}}}')
    with pytest.raises(xqajit.SpecError, match=message):
        xqajit.read_model(tmp_path)


def test_an_absurd_dict_is_refused():
    config = config_of("llama")
    config["again"] = config
    with pytest.raises(xqajit.SpecError, match="32 levels"):
        xqajit.read_model(config)
    with pytest.raises(xqajit.SpecError, match="more than 1024 layers"):
        xqajit.read_model({"model_type": "gpt_neo", "attention_types": [[["global"], 10**10]]})
    with pytest.raises(xqajit.SpecError, match="the limit is 1024"):
        xqajit.read_model({"model_type": "rwkv6", "num_hidden_layers": 1, "head_size": 64, "hidden_size": 2**30})


def test_a_count_that_attention_does_not_need_costs_nothing():
    assert xqajit.read_model(config_of("llama", num_labels=10**12)) == xqajit.read_model(config_of("llama"))
    counted, plain = (config_of("mpt", attn_config=part) for part in ({"num_labels": 10**12}, {}))
    assert xqajit.read_model(counted) == xqajit.read_model(plain)


def test_only_a_model_with_images_warms_vllms_kernels_for_them():
    text = tiny_config("gemma3_text").to_dict()
    plain, seeing = (xqajit.read_model(config) for config in (text, {"model_type": "gemma3", "text_config": text}))
    added = set(vllm_specs(seeing)) - set(vllm_specs(plain))
    assert added and all(spec.variant for spec in added)


@pytest.mark.parametrize("family", ["gemma4_text", "gemma4_unified_text"])
@pytest.mark.parametrize("bidirectional", ["vision", None])
def test_gemma_4_has_image_spans_in_its_sliding_layers_alone(family, bidirectional):
    model = xqajit.read_model(
        {"model_type": family, "num_hidden_layers": 6, "use_bidirectional_attention": bidirectional}
    )
    assert [layer.image_spans for layer in model.layers] == [bool(bidirectional)] * 5 + [False]
    assert model.image_spans == bool(bidirectional)


def test_gemma_3_has_image_spans_in_every_layer():
    model = xqajit.read_model({"model_type": "gemma3", "text_config": {"num_hidden_layers": 6}})
    assert {layer.window for layer in model.layers} > {None}
    assert model.image_spans and all(layer.image_spans for layer in model.layers)
