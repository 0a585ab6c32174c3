import logging
import os
import pwd
import re
import subprocess
import sys
import threading
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest

import xqajit
from tests.cli.program import TOY, run
from tests.jit.toy import TEMPLATE, ToySpec
from xqajit.jit import engine as engine_module
from xqajit.jit import nvrtc, settings
from xqajit.runtime import devices


def test_a_kernel_is_compiled_once_and_then_found_in_memory_and_on_disk(caplog):
    caplog.set_level(logging.INFO, "xqajit")
    engine = xqajit.Engine()
    found = [engine.compile(ToySpec(3), "sm_80"), engine.compile(ToySpec(3), "sm_80")]
    found.append(xqajit.Engine(allow_compile=False).compile(ToySpec(3), "sm_80"))
    assert [artifact.origin for artifact in found] == ["compiled", "memory", "disk"]
    assert all(vars(artifact) | {"origin": 0} == vars(found[0]) | {"origin": 0} for artifact in found)
    assert caplog.messages == [f"compiled toy factor=3 for sm_80 in {found[0].compile_seconds:.2f} s"]


def test_specs_that_render_alike_share_a_kernel():
    engine = xqajit.Engine()
    first, second = (engine.compile(ToySpec(note=note), "sm_80") for note in (1, 2))
    assert (second.key, second.origin) == (first.key, "memory")


def test_an_engine_keeps_a_bounded_number_of_kernels(monkeypatch):
    monkeypatch.setattr(engine_module, "_KERNELS_KEPT", 2)
    engine = xqajit.Engine()
    origins = [engine.compile(ToySpec(factor), "sm_80").origin for factor in (1, 2, 3, 3, 1)]
    assert origins == ["compiled", "compiled", "compiled", "memory", "disk"]


def test_an_edited_template_is_a_miss(templates):
    x = np.ones(2, np.float32)
    assert xqajit.Engine().kernel(ToySpec())(x).tolist() == [2, 2]
    templates["toy.cu"] = TEMPLATE.replace(".0f", ".5f")
    assert xqajit.Engine().kernel(ToySpec())(x).tolist() == [2.5, 2.5]


def test_another_compiler_is_a_miss_that_says_so(monkeypatch):
    xqajit.Engine().compile(ToySpec(), "sm_80")
    real = nvrtc.version()
    monkeypatch.setattr(nvrtc, "version", lambda: "99.1.2")
    with pytest.raises(xqajit.CacheMiss, match=f"NVRTC {real}, and this process has NVRTC 99.1.2"):
        xqajit.Engine(allow_compile=False).compile(ToySpec(), "sm_80")


def test_a_failed_compile_carries_the_log_and_leaves_no_lock_behind(templates):
    engine, templates["toy.cu"] = xqajit.Engine(), "int x = nowhere;"
    for _ in range(2):
        with pytest.raises(xqajit.CompileError) as caught:
            engine.compile(ToySpec(), "sm_80")
        assert "nowhere" in caught.value.log


def test_the_environment_can_forbid_compiling(monkeypatch):
    monkeypatch.setenv("XQAJIT_NO_COMPILE", "1")
    with pytest.raises(xqajit.CacheMiss, match="XQAJIT_NO_COMPILE"):
        xqajit.Engine().compile(ToySpec(), "sm_80")
    monkeypatch.setenv("XQAJIT_NO_COMPILE", "0")
    assert xqajit.Engine().compile(ToySpec(), "sm_80").origin == "compiled"


@pytest.mark.parametrize("name", ["XQAJIT_NO_COMPILE", "XQAJIT_CACHE_MIB"])
def test_a_bad_setting_is_refused_by_name(monkeypatch, name):
    monkeypatch.setenv(name, "perhaps")
    with pytest.raises(xqajit.InputError, match=name):
        xqajit.Engine()


@pytest.mark.parametrize(
    ("argument", "named"),
    [
        ({"cache_dir": 3}, "cache_dir"),
        ({"cache_dir": ""}, "cache_dir"),
        ({"cache_dir": "s3://bucket/cache"}, "bundle"),
        ({"bundles": [None]}, "bundle"),
        ({"bundles": ["nosuchprotocol://x"]}, "nosuchprotocol"),
        ({"allow_compile": "false"}, "allow_compile"),
        ({"emulator": "sm_80"}, "emulator"),
    ],
)
def test_a_bad_argument_is_refused_by_name(argument, named):
    with pytest.raises(xqajit.InputError, match=named):
        xqajit.Engine(**argument)


def test_the_default_folder_is_the_users_and_private(monkeypatch, tmp_path):
    monkeypatch.delenv("XQAJIT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    xqajit.Engine().compile(ToySpec(), "sm_80")
    (entry,) = (tmp_path / "xdg" / "xqajit").rglob("*.xqk")
    assert entry.parent.stat().st_mode & 0o777 == entry.parent.parent.stat().st_mode & 0o777 == 0o700


def test_a_user_without_a_home_can_serve_from_a_bundle(monkeypatch, tmp_path):
    def unknown(uid):
        raise KeyError(uid)

    run("warm", *TOY, "--export", tmp_path / "bundle")
    for name in ("XQAJIT_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", unknown)
    monkeypatch.setattr(settings, "_HOMELESS_CACHE_DIR", os.devnull)  # root could create the real one
    assert xqajit.Engine(bundles=[tmp_path / "bundle"]).compile(ToySpec(), "sm_80").origin == "bundle"


def test_preload_names_every_gap_in_one_manifest():
    emulator = xqajit.Emulator("sm_86")
    xqajit.Engine().compile(ToySpec(2), "sm_86")
    engine = xqajit.Engine(allow_compile=False, emulator=emulator, bundles=['odd\n"name'])
    with pytest.raises(xqajit.CacheMiss, match="--arch sm_86") as caught:
        engine.preload(ToySpec(factor) for factor in (3, 2, 4))
    assert tomllib.loads(str(caught.value)) == {"kernel": [{"op": "toy", "factor": 3}, {"op": "toy", "factor": 4}]}
    assert engine.compile(ToySpec(2), "sm_86").origin == "memory"


def test_preload_compiles_side_by_side(monkeypatch):
    together, compile_source = threading.Barrier(3, timeout=30), nvrtc.compile_source
    monkeypatch.setattr(nvrtc, "compile_source", lambda *given: (together.wait(), compile_source(*given))[1])
    engine = xqajit.Engine(emulator=xqajit.Emulator("sm_80"))
    built = engine.preload(ToySpec(factor) for factor in (3, 4, 5))
    assert [artifact.key for artifact in built] == [engine.compile(ToySpec(n), "sm_80").key for n in (3, 4, 5)]


def test_preload_loads_onto_the_gpu_unless_an_emulator_was_chosen(monkeypatch):
    loaded = []
    monkeypatch.setattr(devices, "probe", lambda: devices.Driver(13000, ["sm_89"], ""))
    monkeypatch.setattr(engine_module, "_current_gpu", lambda: SimpleNamespace(arch="sm_89", load=loaded.append))
    (artifact,) = xqajit.Engine().preload([ToySpec()])
    assert ".target sm_89" in artifact.ptx and [program.cubin for program in loaded] == [artifact.cubin]
    (artifact,) = xqajit.Engine(emulator=xqajit.Emulator("sm_80")).preload([ToySpec()])
    assert ".target sm_80" in artifact.ptx and len(loaded) == 1


def test_a_program_that_sets_up_no_logging_is_told_of_a_compile_but_not_of_a_hit():
    program = "import xqajit\nfor _ in range(2): xqajit.Engine().compile(xqajit.MergeSpec(), 'sm_80')"
    log = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stderr
    assert re.fullmatch(r"compiled merge for sm_80 in [\d.]+ s\n", log)


def test_a_hit_imports_nothing_that_only_a_miss_needs():
    program = """
import sys, xqajit
from tests.jit import toy
with toy.installed():
    assert xqajit.Engine().compile(toy.ToySpec(), "sm_80").origin == "disk"
assert not {"diskcache", "filelock", "fsspec", "click", "cupy"} & set(sys.modules)
"""
    xqajit.Engine().compile(ToySpec(), "sm_80")
    subprocess.run([sys.executable, "-c", program], check=True, cwd=__file__.rsplit("/tests/", 1)[0])
