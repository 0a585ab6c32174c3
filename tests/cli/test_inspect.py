"""show, cache and doctor."""

import os
import sys

import pytest

import xqajit
from tests.cli.program import TOY, rows, run
from tests.jit.test_store import made_up
from tests.jit.toy import ToySpec
from xqajit.jit import nvrtc
from xqajit.jit.bundle import Bundle
from xqajit.jit.store import Store
from xqajit.jit.supply import Supply
from xqajit.runtime import devices


def test_show_gives_the_plan_the_source_and_the_ptx(cache_dir):
    assert "5.0f *" in run("show", *TOY, "--set", "factor=5", "--source").stdout
    assert not cache_dir.exists()
    artifact = xqajit.Engine().compile(ToySpec(), "sm_80")
    assert run("show", *TOY, "--ptx").stdout.strip() == artifact.ptx.strip()
    (row,) = rows("show", *TOY)
    assert (row["key"], row["registers"], row["plan"]["threads"]) == (artifact.key, artifact.registers, 32)
    run("show", *TOY, "--ptx", "--source", status=2)
    run("show", *TOY, "--ptx", "--set", "factor=2,3", status=2)


def test_show_says_which_family_and_why():
    shown = run("show", "--head-size", 32, "--num-q-heads", 2, "--num-kv-heads", 2, "--arch", "sm_80").stdout
    fields = dict(line.split(maxsplit=1) for line in shown.splitlines() if line.startswith("    "))
    assert fields["family"] == "mma" and "memory is the limit" in fields["why"] and int(fields["registers"]) > 0


def test_show_starts_with_a_models_layers(monkeypatch, tmp_path):
    monkeypatch.setattr(xqajit.models.Model, "specs", lambda *_: [ToySpec()])
    (tmp_path / "config.json").write_text('{"model_type": "qwen3_5_text", "num_hidden_layers": 8}')
    title, _, external, attention, _, kernel, *_ = run("show", tmp_path, "--arch", "sm_80").stdout.splitlines()
    assert title.endswith("qwen3_5_text, 8 layers, bfloat16, max_len=32768") and kernel.startswith("toy")
    assert external.split() == ["external", *"----", "gated_delta_rule", "32/16", "128x128", "conv=4", "0-2,4-6"]
    assert " ".join(attention.split()) == "gqa 16/4 256 0.0625 neox 64 theta=10000 axes=11/11/10 qk_norm 3,7"
    assert len(rows("show", tmp_path, "--arch", "sm_80")) == 1
    monkeypatch.setattr(Supply, "fetch", None)
    assert run("show", tmp_path, "--layers").stdout.splitlines()[-2] == attention
    run("show", *TOY, "--layers", status=2)


def test_cache_lists_verifies_and_prunes():
    store = Store()
    whole, damaged, old = (row["key"] for row in rows("warm", *TOY, "--set", "factor=2,3,4"))
    assert rows("cache", "verify") == []
    store.path(damaged).write_bytes(b"cut short")
    os.utime(store.path(old), (0, 0))
    store.put(made_up(1))  # of another compiler
    assert {row["key"] for row in rows("cache")} == {whole, damaged, old, made_up(1).key}
    assert "toy factor=4" in run("cache", "list").stdout
    assert [row["key"] for row in rows("cache", "verify", status=1)] == [damaged]
    assert {row["key"] for row in rows("cache", "prune")} == {damaged, made_up(1).key}
    assert [row["key"] for row in rows("cache", "prune", "--older-than", 30)] == [old]
    assert store.keys() == [whole]
    run("cache", "clear", "--older-than", 30, status=2)


def test_clear_removes_no_file_that_is_not_ours(cache_dir):
    store = Store()
    run("warm", *TOY)
    others = [cache_dir / "cache.db", cache_dir / f"{'0' * 64}.xqk", store.folder / "notes.xqk", store.folder / "a.val"]
    for path in others:
        path.write_text("mine")
    assert "removed 1 kernel" in run("cache", "clear").stdout
    assert store.keys() == [] and all(path.read_text() == "mine" for path in others)


@pytest.mark.parametrize("action", ["list", "verify", "prune", "clear"])
def test_looking_at_no_cache_creates_none(action, cache_dir):
    assert rows("cache", action) == [] and not cache_dir.exists()


def findings(*words, status):
    return {row["check"]: row for row in rows("doctor", *words, status=status)}


def test_doctor_finds_no_fault_in_a_machine_without_a_gpu():
    found = findings(status=0)
    assert found["driver"]["status"] == "note" and nvrtc.version() in found["NVRTC"]["detail"]


def test_doctor_gives_each_fault_its_fix(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "probe", lambda: devices.Driver(12040, ["sm_75", "sm_90"], ""))
    monkeypatch.setattr(nvrtc, "version", lambda: "13.0.88")
    monkeypatch.setattr(sys.modules["xqajit.cli.doctor"], "_cupy_packages", dict)
    monkeypatch.setenv("XQAJIT_BUNDLES", str(tmp_path / "absent"))
    found = findings("--cache-dir", os.devnull, status=1)
    fixes = {"driver": "sm_80", "NVRTC": "[cu12]", "CuPy": "[cu12]", "cache": "XQAJIT_CACHE_DIR", "bundle": "--export"}
    for check, fix in fixes.items():
        assert found[check]["status"] == "fault" and fix in found[check]["fix"]


@pytest.mark.parametrize(
    ("version", "gpus", "bundled", "status"),
    [
        ("13.0.88", ["sm_90", "sm_120"], None, "fault"),
        ("13.2.78", ["sm_100"], None, "fault"),
        ("13.0.88", ["sm_100"], "13.2.78", "fault"),
        ("13.0.88", ["sm_100"], "13.2.86", "note"),
        ("13.0.88", [], None, "note"),
        ("13.0.88", ["sm_90"], None, "ok"),
        ("13.2.86", ["sm_100"], None, "ok"),
    ],
)
def test_doctor_knows_the_compilers_that_are_faulty_for_blackwell(
    monkeypatch, tmp_path, version, gpus, bundled, status
):
    if bundled:
        monkeypatch.setattr(nvrtc, "version", lambda: bundled)
        Bundle(tmp_path / "bundle").start_export()
        monkeypatch.setenv("XQAJIT_BUNDLES", str(tmp_path / "bundle"))
    monkeypatch.setattr(nvrtc, "version", lambda: version)
    monkeypatch.setattr(devices, "probe", lambda: devices.Driver(13000, gpus, ""))
    monkeypatch.setattr(sys.modules["xqajit.cli.doctor"], "_cupy_packages", dict)
    found = findings(status=int(bool(gpus)))["NVRTC"]  # a GPU without CuPy is a fault too
    assert found["status"] == status
    assert status != "fault" or ("13.2.86" in found["fix"] and "XQAJIT_BUNDLES" in found["fix"])
