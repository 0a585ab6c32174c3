import os

import pytest

import xqajit
from tests.cli.program import TOY, rows, run
from tests.jit.toy import TEMPLATE, ToySpec
from xqajit.runtime import devices

HEADS = ["--num-q-heads", 8, "--num-kv-heads", 2, "--arch", "sm_80"]


def test_lists_multiply_and_a_second_run_compiles_nothing():
    call = ["warm", "--op", "toy", "--set", "factor=2,3", "--arch", "sm_80", "--arch", "sm_90,sm_90a"]
    first, second = rows(*call), rows(*call)
    kernels = [(2, "sm_80"), (2, "sm_90a"), (3, "sm_80"), (3, "sm_90a")]
    assert [(row["spec"]["factor"], row["arch"]) for row in first] == kernels
    assert [row["origin"] for row in first + second] == ["compiled"] * 4 + ["disk"] * 4
    assert xqajit.Engine(allow_compile=False).compile(ToySpec(3), "sm_90a").key == first[3]["key"]
    assert "4 kernels (4 disk)" in run(*call).stdout


def test_a_dry_run_lists_what_the_real_one_builds_and_writes_nothing(cache_dir, tmp_path):
    call = ["warm", *TOY, "--set", "factor=2,3"]
    foreseen = rows(*call, "--dry-run", "--export", tmp_path / "bundle")
    assert [row["origin"] for row in foreseen] == [None, None]
    assert not cache_dir.exists() and not (tmp_path / "bundle").exists()
    run("warm", *TOY, "--set", "factor=3")
    assert "2 kernels (1 to compile, 1 disk)" in run(*call, "--dry-run").stdout
    assert [row["key"] for row in rows(*call)] == [row["key"] for row in foreseen]


def test_the_gpus_present_are_the_default(monkeypatch):
    assert "--arch" in run("warm", "--op", "toy", status=2).output
    monkeypatch.setattr(devices, "probe", lambda: devices.Driver(13000, ["sm_90", "sm_90", "sm_86"], ""))
    assert [row["arch"] for row in rows("warm", "--op", "toy")] == ["sm_90a", "sm_86"]


def test_the_text_of_a_miss_is_the_manifest_that_cures_it(tmp_path):
    engine = xqajit.Engine(allow_compile=False)
    with pytest.raises(xqajit.CacheMiss) as caught:
        engine.compile(ToySpec(7), "sm_80")
    (tmp_path / "missed.toml").write_text(str(caught.value))
    run("warm", tmp_path / "missed.toml", "--arch", "sm_80")
    assert engine.compile(ToySpec(7), "sm_80").origin == "disk"


def test_a_failing_kernel_does_not_stop_the_others(templates):
    templates["toy.cu"] = TEMPLATE + 'static_assert({{ factor }} != 3, "three is out");'
    found = rows("warm", *TOY, "--set", "factor=2,3,4", status=1)
    assert [row["origin"] for row in found] == ["compiled", None, "compiled"]
    assert "three is out" in found[1]["failure"]


def test_a_warm_up_that_keeps_nothing_has_failed(tmp_path):
    assert "not kept" in run("warm", *TOY, "--cache-dir", os.devnull, status=1).output
    run("warm", *TOY, "--cache-dir", os.devnull, "--export", tmp_path / "bundle")


def test_an_export_that_cannot_work_fails_before_compiling(cache_dir):
    assert "cannot export" in run("warm", *TOY, "--export", f"{os.devnull}/bundle", status=1).output
    assert not cache_dir.exists()


def test_with_compiling_forbidden_warm_checks_a_bundle(tmp_path, monkeypatch):
    run("warm", *TOY, "--cache-dir", tmp_path / "build", "--export", tmp_path / "bundle")
    monkeypatch.setenv("XQAJIT_BUNDLES", str(tmp_path / "bundle"))
    monkeypatch.setenv("XQAJIT_NO_COMPILE", "1")
    assert [row["origin"] for row in rows("warm", *TOY, "--set", "factor=2,3", status=1)] == ["bundle", None]


@pytest.mark.parametrize(
    ("words", "explanation"),
    [
        (["--head-size", 100, *HEADS], "head_size=100"),
        (["--head-size", "64,", *HEADS], "empty value"),
        (["--head-size", "64; //", *HEADS], "head_size='64; //'"),
        (HEADS, "needs head_size"),
        (["--arch", "sm_80"], "give a model"),
        (["--head-size", 64, *HEADS, "--tp", 2], "--tp"),
        (["--head-size", 64, *HEADS, "--feature", "draft_msk"], "Did you mean 'draft_mask'"),
        (["--op", "toy", "--arch", "sm_75"], "sm_80 or later"),
        (["--op", "toy", "--arch", "H100"], "which is sm_90a"),
        (["--op", "toy", "--arch", "sm_999"], "unknown to NVRTC"),
        ([*TOY, "--op", "merge"], "once"),
        ([*TOY, "--page-size", 16], "'page_size' is no field of the op toy"),
        ([*TOY, "--feature", "draft_mask"], "no feature of the op toy"),
        ([*TOY, "--set", "factor"], "FIELD=LIST"),
        ([*TOY, "--jobs", 0], "--jobs"),
        (["--op", "marge", "--arch", "sm_80"], "Did you mean 'merge'"),
        (["absent.toml", "--arch", "sm_80"], "No such file"),
        (["absent.toml", "--kv-dtype", "fp8", "--arch", "sm_80"], "--kv-dtype would have no effect"),
        (["absent.json", "--head-size", 64, "--arch", "sm_80"], "--head-size cannot be used"),
        (["absent.json", "--arch", "sm_80"], "no such file"),
    ],
)
def test_a_wrong_call_is_explained_and_nothing_is_built(words, explanation, cache_dir):
    assert explanation in run("warm", *words, status=2).output
    assert not cache_dir.exists()
