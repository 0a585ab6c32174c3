import json
import shlex
import sys
import time
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import xqajit
from tests.cli.program import run
from tests.jit.toy import ToySpec
from xqajit.selection.request import flags_for

SHIPPED = Path(__file__).parents[2] / "cache"
TWO_TOYS = '# Größe\nversion = 1\n\n[[kernel]]\nop = "toy"\nfactor = [3, 4]\n'
LLAMA = {"model_type": "llama", "hidden_size": 8192, "num_attention_heads": 64, "num_key_value_heads": 8}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "kernels.toml").write_bytes(text.encode(encoding))
        return xqajit.read_manifest(tmp_path / "kernels.toml")

    return read


@pytest.fixture
def selected(monkeypatch):
    """selected(*words) gives the specs that warm would build."""

    def select(*words):
        kernels = []
        monkeypatch.setattr(
            sys.modules["xqajit.cli.warm"], "build_all", lambda supply, chosen, *_: kernels.extend(chosen) or []
        )
        run("warm", *words, "--arch", "sm_80")
        return [spec for spec, _ in kernels]

    return select


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_manifest_reads_the_same_however_it_was_saved(read, encoding, newline):
    assert read(TWO_TOYS.replace("\n", newline), encoding) == [ToySpec(3), ToySpec(4)]


decode_specs = st.builds(
    xqajit.DecodeSpec,
    head_size=st.sampled_from([8, 80, 512]),
    num_q_heads=st.sampled_from([2, 24]),
    num_kv_heads=st.sampled_from([1, 2]),
    dtype=st.sampled_from(["fp16", "bf16"]),
    kv_dtype=st.sampled_from([None, "fp8", "int8"]),
    page_size=st.sampled_from([None, 1, 16]),
    rope_style=st.sampled_from(["none", "gptj"]),
    max_q_len=st.integers(1, 300),
    skip_softmax=st.booleans(),
    out_dtype=st.sampled_from([None, "e5m2"]),
    stages=st.sampled_from([None, 3]),
)
other_specs = st.sampled_from(
    [
        xqajit.MergeSpec(),
        xqajit.ConcatMlaSpec(),
        xqajit.RopeSpec(64, "float32", "gptj"),
        xqajit.AppendSpec(64, kv_dtype="int8"),
        xqajit.AppendMlaSpec("fp16"),
        xqajit.RwkvSpec(64, kind="gla"),
    ]
)


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(spec=decode_specs | other_specs)
def test_a_spec_comes_back_from_its_entry_and_from_its_flags(read, selected, spec):
    assert read(spec.manifest_entry()) == [spec]
    assert selected(*flags_for(spec)) == [spec]


def test_features_add_every_combination(selected):
    flags = shlex.split("--head-size 64 --num-q-heads 8 --num-kv-heads 2 --feature fused-append,fp8_output")
    found = [(spec.fused_append, spec.out_dtype) for spec in selected(*flags)]
    assert found == [(False, None), (True, None), (False, "float8_e4m3"), (True, "float8_e4m3")]


@pytest.mark.parametrize(
    ("text", "explanation"),
    [
        ('[[kernel]]\nop = "toy"\n[[kernel]]\nop = "toy"\nfacter = 3', r"\[\[kernel\]\] 2: .*Did you mean 'factor'"),
        ('[[kernel]]\nop = "decode"\nhead-size = 64', "Did you mean 'head_size'"),
        ('[[kernels]]\nop = "toy"', "Did you mean 'kernel'"),
        ('[kernel]\nop = "toy"', "double brackets"),
        ('[[kernel]]\nop = "tov"', "Did you mean 'toy'"),
        ("[[kernel]]\nfactor = 3", "needs one op"),
        ('[[kernel]]\nop = "rope"', "needs head_size"),
        ('[[kernel]]\nop = "toy"\nfactor = []', "one or more"),
        ('[[kernel]]\nop = "toy"\nfactor = [[2]]', "must be a value"),
        ('[[kernel]]\nop = "toy"\nfactor = 2.5', r"\[\[kernel\]\] 1: factor=2.5"),
        ('[[kernel]]\nop = "toy"\nfactor = true', "factor=True"),
        ("[[kernel]]\nop = toy", "line 2"),
        ('[[model]]\nsource = "x"\nkv_type = "fp8"', "Did you mean 'kv_dtype'"),
        ('[[model]]\nsource = "absent.json"', "no such file"),
        ("version = 2\n[[future]]", "version=2"),
        ("", r"no \[\[kernel\]\]"),
    ],
)
def test_a_mistake_is_explained_and_located(read, text, explanation):
    with pytest.raises(xqajit.SpecError, match=explanation) as caught:
        read(text)
    assert "kernels.toml" in str(caught.value)


def test_a_mistyped_model_beside_a_manifest_is_not_looked_for_on_the_hub(read, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    (tmp_path / "models").mkdir()
    with pytest.raises(xqajit.SpecError, match=f"no such file: {tmp_path}/models/lama"):
        read('[[model]]\nsource = "models/lama"')


def test_too_many_kernels_are_refused_before_they_are_expanded(read):
    many, started = list(range(1, 20_001)), time.process_time()
    with pytest.raises(xqajit.SpecError, match="400,000,000 kernels"):
        read(f'[[kernel]]\nop = "toy"\nfactor = {many}\nnote = {many}')
    assert time.process_time() - started < 2
    hundred = ",".join(map(str, range(1, 101)))
    flags = ["--op", "toy", "--set", f"factor={hundred}", "--set", f"note={hundred}"]
    assert "20,000 kernels" in run("warm", *flags, "--arch", "sm_80,sm_86", status=2).output
    flags = ["--head-size", 64, "--num-q-heads", hundred, "--num-kv-heads", 1, "--max-q-len", hundred]
    assert (
        "40,000 kernels"
        in run("warm", *flags, "--feature", "draft_mask,fp8_output", "--arch", "sm_80", status=2).output
    )


def test_a_model_is_the_same_by_flags_in_a_manifest_and_as_shipped(read, selected, tmp_path):
    (tmp_path / "llama").mkdir()
    (tmp_path / "llama" / "config.json").write_text(json.dumps(LLAMA))
    model = xqajit.read_model(LLAMA)
    wanted = {spec for tp in (4, 8) for kv in (None, "fp8") for spec in model.specs(tp=tp, kv_dtype=kv)}
    assert set(selected(tmp_path / "llama", "--tp", "4,8", "--kv-dtype", "bf16,fp8")) == wanted
    assert set(read('[[model]]\nsource = "llama"\ntp = [4, 8]\nkv_dtype = ["none", "fp8"]')) == wanted
    assert set(xqajit.read_manifest(SHIPPED / "llama-3.1-70b.toml")) == wanted


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.toml")), ids=lambda path: path.stem)
def test_a_shipped_manifest_has_attention_cache_writes_rope_and_merging(path):
    ops = {spec.op for spec in xqajit.read_manifest(path)}
    assert ops >= {"decode", "append_kv", "rope", "merge"} or ops >= {"mla", "append_mla", "rope", "merge"}


GEMMA4 = {"model_type": "gemma4_text", "num_attention_heads": 16, "num_key_value_heads": 8}


@pytest.mark.parametrize(
    ("name", "config", "ranks", "more"),
    [
        ("qwen3.5-35b-a3b", {"model_type": "qwen3_5_moe_text"}, (1, 2), ()),
        ("gemma-4-26b-a4b", GEMMA4 | {"num_global_key_value_heads": 2}, (1, 2), ()),
        ("deepseek-v3.2", {"model_type": "deepseek_v32"}, (8,), ("fp8_ds_mla",)),
    ],
)
def test_a_shipped_manifest_is_its_models_list(name, config, ranks, more):
    model = xqajit.read_model(config)
    wanted = {spec for tp in ranks for kv in (None, "fp8", *more) for spec in model.specs(tp=tp, kv_dtype=kv)}
    assert set(xqajit.read_manifest(SHIPPED / f"{name}.toml")) == wanted


def test_cache_types_by_flag_and_as_declared(selected, tmp_path):
    def types(config, *flags):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return {spec.kv_dtype for spec in selected(tmp_path, *flags) if spec.op in ("decode", "mla")}

    declaring = LLAMA | {"quantization_config": {"kv_cache_quant_algo": "NVFP4"}}
    assert types(declaring) == types(LLAMA, "--kv-dtype", "none,nvfp4") == {"bfloat16", "nvfp4"}
    assert types(declaring, "--kv-dtype", "none") == {"bfloat16"}
    assert types({"model_type": "deepseek_v3"}, "--kv-dtype", "fp8_ds_mla") == {"fp8_ds_mla"}
    assert selected("--op", "mla", "--num-q-heads", 16, "--kv-dtype", "fp8_ds_mla")[0].kv_dtype == "fp8_ds_mla"


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        (LLAMA, ["--kv-dtype", "fp8_ds_mla"], "has ordinary heads"),
        ({"model_type": "deepseek_v3"}, ["--kv-dtype", "nvfp4", "--for", "vllm"], "not served in vLLM"),
        (LLAMA | {"head_dim": 80}, ["--kv-dtype", "nvfp4"], "head_size=80 must be a multiple of 64"),
        ({"model_type": "deepseek_v3", "kv_cache_quant_algo": "NVFP4"}, [], "declares a cache of nvfp4"),
        ({"model_type": "mistral4"}, ["--kv-dtype", "fp8_ds_mla"], "head_size=320"),
        (
            {"model_type": "lfm2", "num_hidden_layers": 1, "layer_types": ["conv"]},
            [],
            "none of the model's layers has attention",
        ),
    ],
)
def test_what_a_model_cannot_take_is_refused(tmp_path, config, flags, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert message in run("warm", tmp_path, *flags, "--dry-run", status=2).output


def test_an_onnx_file_gives_the_kernels_of_its_attention(selected, tmp_path):
    import onnx.parser

    def saved(operator):
        head = '<ir_version: 10, opset_import: ["" : 23]>'
        graph = "g (float16[1,4,1,32] q, float16[1,2,9,32] k, float16[1,2,9,32] v) => (float16[1,4,1,32] y)"
        onnx.save(onnx.parser.parse_model(f"{head} {graph} {{ y = {operator} }}"), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    assert selected(saved("Attention(q, k, v)")) == [xqajit.SdpaSpec(32, 4, 2, dtype="float16")]
    assert "no attention" in run("warm", saved("Relu(q)"), "--arch", "sm_80", status=2).output


ABSURD = {
    "dotted": ("a" + ".a" * 12_000 + " = 1", "4 dotted parts at most \\(at line 3"),
    "quoted": ("a" + ' . "a"' * 12_000 + " = 1", "4 dotted parts"),
    "header": ("[a" + ".'#'" * 12_000 + "]", "4 dotted parts"),
    "after a string": ('b = {c = """#"""", a' + ".a" * 12_000 + " = 1}", "4 dotted parts"),
    "digits": ("factor = 0x" + "f" * 1_000_000, "100 characters"),
    "number": ("factor = " + "9" * 90, r"kernel\[0\].factor is a number"),
    "deep": ("factor = " + "[" * 100 + "]" * 100, "32 levels"),
    "deeper": ("factor = " + "{a=" * 5000 + "1" + "}" * 5000, "nested too deeply"),
    "tables": ("".join(f"[t{n}]\n" for n in range(30_000)), "20,000 tables"),
    "values": ("factor = [" + "[]," * 200_000 + "]", "300,000 values"),
}


@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_manifest_is_refused_in_little_memory(read, name):
    line, message = ABSURD[name]
    tracemalloc.start()
    try:
        with pytest.raises(xqajit.SpecError, match=message):
            read(f'[[kernel]]\nop = "toy"\n{line}\n')
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_comments_and_strings_do_not_count_against_the_limits(read):
    assert read(f"# it's {'a.' * 50} {'-' * 200}\n{TWO_TOYS}") == read(TWO_TOYS)
    with pytest.raises(xqajit.SpecError, match="no such file"):
        read(f"[[model]]\nsource = '{'./' * 50}{'a' * 200}/config.json'")
