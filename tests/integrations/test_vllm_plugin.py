"""What needs no vLLM. `make test-vllm` has the rest."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import xqajit
from xqajit.selection import Request

LLAMA = {"model_type": "llama", "hidden_size": 8192, "num_attention_heads": 64, "num_key_value_heads": 8}


def test_the_entry_point_imports_nothing_and_bears_a_vllm_that_it_does_not_know(tmp_path):
    (tmp_path / "vllm.py").touch()
    program = f"import sys; sys.path[:0] = [{str(tmp_path)!r}]; import xqajit_vllm; xqajit_vllm.register()"
    # With -S, only the standard library can be imported.
    done = subprocess.run([sys.executable, "-S", "-c", program], cwd=Path(__file__).parents[2], capture_output=True)
    assert done.returncode == 0 and b"need vLLM 0.33" in done.stderr


@pytest.fixture
def model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    return str(tmp_path)


def test_each_tp_gets_its_own_heads_and_only_what_vllm_launches(model):
    specs = Request([model], {"for": ["vllm"], "tp": [2, 16]}).specs()
    assert {spec.op for spec in specs} == {"decode", "append_kv", "find_prefixes"}
    assert {(spec.num_q_heads, spec.num_kv_heads) for spec in specs if spec.op == "decode"} == {(32, 4), (4, 1)}


def test_context_parallelism_attends_to_the_cache_with_the_heads_of_its_ranks(model):
    specs = Request([model], {"for": ["vllm"], "tp": [16], "dcp": [2]}).specs()
    assert {(spec.num_q_heads, spec.packed_keys) for spec in specs if spec.op == "decode"} == {(8, False), (4, True)}
    with pytest.raises(xqajit.SpecError, match="needs --for vllm"):
        Request([model], {"tp": [16], "dcp": [2]}).specs()


def test_an_fp8_cache_gets_the_kernels_for_both_kinds_of_q(model):
    specs = Request([model], {"for": ["vllm"], "dtype": ["float16"], "kv_dtype": ["fp8"]}).specs()
    kinds = {(spec.dtype, spec.shape().out_dtype) for spec in specs if spec.op == "decode"}
    assert kinds == {("float16", "float16"), ("float8_e4m3", "float16")}


def test_a_manifest_names_the_integration(model):
    manifest = Path(model, "kernels.toml")
    manifest.write_text('[[model]]\nsource = "."\nfor = "vllm"\nfeatures = ["batch_invariant"]\n')
    specs = xqajit.read_manifest(manifest)
    assert specs == Request([model], {"for": ["vllm"]}, ["batch_invariant"]).specs()
    assert {spec.batch_invariant for spec in specs if spec.op == "decode"} == {False, True}


@pytest.mark.parametrize(
    ("axes", "features", "message"),
    [
        ({"for": ["vlm"]}, [], "Did you mean 'vllm'"),
        ({"beam_width": [2]}, [], "'beam_width' is no choice for vllm"),
        ({"page_size": ["none"]}, [], "page_size=None"),
        ({"kv_dtype": ["int8"]}, [], "kv_dtype='int8'"),
        ({}, ["draft_mask"], "draft_mask"),
        ({"tp": [2], "dcp": [4]}, [], "dcp=4 must be a positive integer that divides tp=2"),
        ({"tp": [16], "dcp": [2]}, ["batch_invariant"], "with batch invariance"),
    ],
)
def test_a_choice_that_vllm_cannot_make_is_refused(model, axes, features, message):
    with pytest.raises(xqajit.SpecError, match=message):
        Request([model], {"for": ["vllm"]} | axes, features).specs()


def test_for_needs_a_model():
    with pytest.raises(xqajit.SpecError, match="--for"):
        Request([], {"for": ["vllm"], "head_size": [64]}).specs()
