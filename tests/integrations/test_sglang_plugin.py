"""What needs no SGLang. `make test-sglang` has the rest."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import xqajit
import xqajit_sglang
from xqajit.selection import Request

LLAMA = {"model_type": "llama", "hidden_size": 8192, "num_attention_heads": 64, "num_key_value_heads": 8}


def test_the_entry_point_imports_nothing_and_bears_an_sglang_that_it_does_not_know(tmp_path):
    (tmp_path / "sglang.py").write_text("__version__ = '0.5.9'")
    program = f"import sys; sys.path[:0] = [{str(tmp_path)!r}]; import xqajit_sglang; xqajit_sglang.register()"
    # With -S, only the standard library can be imported.
    done = subprocess.run([sys.executable, "-S", "-c", program], cwd=Path(__file__).parents[2], capture_output=True)
    assert done.returncode == 0 and b"tested with SGLang 1.0, and this is SGLang 0.5.9" in done.stderr


@pytest.mark.parametrize("release", ["1.1.0", "1.01.0", "0.5.23"])
def test_an_untested_release_gets_no_hook_and_is_refused_once_selected(monkeypatch, release):
    sglang = mock.Mock(__version__=release)
    for name in ("", ".srt.arg_groups", ".srt.arg_groups.resolution_hooks", ".srt.layers.attention.attention_registry"):
        monkeypatch.setitem(sys.modules, f"sglang{name}", sglang)
    xqajit_sglang.register()
    sglang.choices.add_attention_backend_choices.assert_called_once_with(["xqajit"])
    sglang.register_resolution_hook.assert_not_called()
    (create,) = sglang.register_attention_backend("xqajit").call_args.args
    with pytest.raises(RuntimeError, match=f"this is SGLang {release}"):
        create(None)


def warmed(folder, config=LLAMA, features=(), **axes):
    (folder / "config.json").write_text(json.dumps(config))
    return Request([str(folder)], {"for": ["sglang"]} | axes, features).specs()


def test_each_rank_gets_what_sglang_launches_with_its_own_page_size(tmp_path):
    specs = warmed(tmp_path, tp=[2, 16])
    assert {spec.op for spec in specs} == {"decode", "append_kv", "find_prefixes"}
    heads = {(spec.num_q_heads, spec.num_kv_heads, spec.page_size) for spec in specs if spec.op == "decode"}
    assert heads == {(32, 4, 1), (4, 1, 1)}


def test_trees_and_deterministic_inference_are_features(tmp_path):
    for features, count in (([], 1), (["draft_mask"], 2), (["draft_mask", "batch_invariant"], 4)):
        specs = warmed(tmp_path, features=features)
        assert len({(spec.draft_mask, spec.batch_invariant) for spec in specs if spec.op == "decode"}) == count


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"page_size": [48]}, "page_size=48 must be a power of two"),
        ({"page_size": ["none"]}, "page_size=None"),
        ({"kv_dtype": ["int8"]}, "kv_dtype='int8'"),
        ({"features": ["skip_softmax"]}, "skip_softmax"),
    ],
)
def test_a_choice_that_sglang_cannot_make_is_refused(tmp_path, choices, message):
    with pytest.raises(xqajit.SpecError, match=message):
        warmed(tmp_path, **choices)
