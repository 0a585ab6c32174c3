"""Bundles in a folder, over HTTP and on S3. Every server is the test's own, on loopback."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

import xqajit
from tests.cli.program import TOY, rows, run
from tests.jit.test_store import DAMAGE
from tests.jit.toy import ToySpec
from xqajit.jit import bundle as bundles
from xqajit.jit import nvrtc, supply
from xqajit.jit.bundle import Bundle
from xqajit.jit.store import Store


@pytest.fixture
def folder(tmp_path):
    """A bundle of one kernel, whose name would be a pattern to a careless reader."""
    run("warm", *TOY, "--export", tmp_path / "bundle [1]*")
    return tmp_path / "bundle [1]*"


def serve(*locations, factor=2):
    engine = xqajit.Engine(cache_dir=os.devnull, bundles=locations, allow_compile=False)
    return engine.compile(ToySpec(factor), "sm_80")


def test_a_bundle_serves_and_fills_the_disk_cache(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XQAJIT_BUNDLES", f"{tmp_path / 'absent'}, {folder},")
    found = [xqajit.Engine(tmp_path / "new", allow_compile=False).compile(ToySpec(), "sm_80") for _ in range(2)]
    assert [artifact.origin for artifact in found] == ["bundle", "disk"]
    assert found[0].cubin == xqajit.Engine().compile(ToySpec(), "sm_80").cubin
    assert sorted(os.listdir(folder)) == sorted([f"{found[0].key}.xqk", "xqajit-bundle.json"])


def test_one_path_is_one_bundle(folder):
    for location in (folder, str(folder)):
        assert xqajit.Engine(os.devnull, bundles=location).compile(ToySpec(), "sm_80").origin == "bundle"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_refused_until_it_is_exported_again(folder, damage):
    (path,) = folder.glob("*.xqk")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(xqajit.CacheMiss, match="export it again"):
        serve(folder)
    run("warm", *TOY, "--export", folder)
    assert serve(folder).origin == "bundle"


def test_a_reader_never_sees_half_of_a_concurrent_export(folder):
    (path,) = folder.glob("*.xqk")
    whole, entry = path.read_bytes(), Store().get(path.stem)

    def export(_):
        Bundle(folder).start_export()
        path.unlink(missing_ok=True)
        Bundle(folder).put(entry)
        try:
            return path.read_bytes()
        except FileNotFoundError:
            return whole

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(export, range(64))) == {whole}
    assert sorted(os.listdir(folder)) == sorted([path.name, "xqajit-bundle.json"])


def test_a_miss_says_why(folder, tmp_path, monkeypatch):
    with pytest.raises(xqajit.CacheMiss, match="lacks it"):
        serve(folder, factor=3)
    with pytest.raises(xqajit.CacheMiss, match="mistyped does not exist"):
        serve(tmp_path / "mistyped")
    real = nvrtc.version()
    monkeypatch.setattr(nvrtc, "version", lambda: "99.1.2")
    with pytest.raises(xqajit.CacheMiss, match=f"exported with NVRTC {real}, and this process has NVRTC 99.1.2"):
        serve(folder)


@pytest.fixture
def as_nvrtc(monkeypatch):
    """as_nvrtc(version) makes the loaded compiler pass for that one."""
    nvrtc.version()
    supply._warn_once.cache_clear()
    return lambda version: monkeypatch.setattr(nvrtc, "version", lambda: version)


@pytest.mark.parametrize(
    ("theirs", "ours", "serves"),
    [
        ("13.2.86", "13.0.88", True),
        ("13.0.88", "13.0.48", True),
        ("13.10.1", "13.9.100", True),
        ("12.9.86", "12.8.93", True),  # whose options differ
        ("13.0.88", "13.2.86", False),
        ("13.2.86", "12.9.86", False),
    ],
)
def test_a_bundle_from_a_newer_nvrtc_of_the_same_major_release_serves(tmp_path, as_nvrtc, theirs, ours, serves):
    as_nvrtc(theirs)
    run("warm", *TOY, "--export", tmp_path / "bundle")
    as_nvrtc(ours)
    assert (Bundle(tmp_path / "bundle").problem() is None) == serves
    if not serves:
        with pytest.raises(xqajit.CacheMiss, match=f"exported with NVRTC {theirs}"):
            serve(tmp_path / "bundle")
        return
    for bundles_given, origin in ([tmp_path / "bundle"], "bundle"), ([], "disk"):
        engine = xqajit.Engine(tmp_path / "rank", bundles=bundles_given, allow_compile=False)
        assert engine.compile(ToySpec(), "sm_80").origin == origin


def test_blackwell_takes_a_fixed_compilers_kernel_before_any_faulty_one(tmp_path, as_nvrtc, cache_dir):
    for version in "13.2.86", "13.0.88":  # the faulty one exports last, and fills the disk cache
        as_nvrtc(version)
        run("warm", *TOY, "--arch", "sm_120", "--export", tmp_path / "bundle")
    engine = xqajit.Engine(bundles=[tmp_path / "bundle"])
    built = {arch: engine.compile(ToySpec(), arch) for arch in ("sm_80", "sm_120")}
    assert [artifact.origin for artifact in built.values()] == ["disk", "bundle"]
    assert [Store(cache_dir).read(artifact.key).compiler for artifact in built.values()] == ["13.0.88", "13.2.86"]


@pytest.mark.parametrize(
    ("version", "arch", "count"), [("13.2.78", "sm_100", 1), ("13.2.86", "sm_100", 0), ("12.8.93", "sm_90a", 0)]
)
def test_compiling_for_blackwell_with_a_faulty_nvrtc_says_so_once(as_nvrtc, warned, version, arch, count):
    as_nvrtc(version)
    for factor in 2, 3:
        xqajit.Engine().compile(ToySpec(factor), arch)
    assert sum("stale registers" in line and "XQAJIT_BUNDLES" in line for line in warned()) == count


@pytest.mark.parametrize("label", ["[" * 100_000, '{"NVRTC": [], "compilers": [{}, 7, "13.x"]}', "7"], ids=len)
def test_a_damaged_label_is_only_a_miss(folder, label):
    (folder / bundles.LABEL).write_text(label)
    with pytest.raises(xqajit.CacheMiss, match="damaged xqajit-bundle"):
        serve(folder, factor=3)
    run("warm", *TOY, "--export", folder)
    assert Bundle(folder).problem() is None


def test_a_web_server_can_hold_a_bundle(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        try:
            assert serve(url).origin == "bundle"
            with pytest.raises(xqajit.CacheMiss, match="lacks it"):
                serve(url, factor=3)
            assert "can only be read" in run("warm", *TOY, "--export", url, status=2).output
        finally:
            server.shutdown()


def test_a_silent_store_is_waited_for_once_and_its_password_is_not_shown(monkeypatch, warned):
    monkeypatch.setattr(bundles, "ANSWER_SECONDS", 1.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://someone:secret@127.0.0.1:{silent.getsockname()[1]}/kernels"
        engine = xqajit.Engine(bundles=[url], allow_compile=False)
        waits = []
        for factor in (2, 3):
            started = time.monotonic()
            with pytest.raises(xqajit.CacheMiss, match="no answer within") as caught:
                engine.compile(ToySpec(factor), "sm_80")
            waits.append(time.monotonic() - started)
    assert waits[0] > 1 > waits[1]
    assert len(warned()) == 1 and "secret" not in warned()[0] + str(caught.value)


def test_an_export_waits_once_for_a_store_that_stops_answering(tmp_path, monkeypatch):
    asked, local = [], type(fsspec.filesystem("file"))
    monkeypatch.setattr(bundles, "ANSWER_SECONDS", 1.1)

    def read(_, path):  # it stops after the export has begun
        return b"{}" if path.endswith(bundles.LABEL) else (asked.append(path), time.sleep(3))

    monkeypatch.setattr(local, "cat_file", read)
    found = rows("warm", *TOY, "--set", "factor=2,3,4", "--jobs", 1, "--export", tmp_path / "mount", status=1)
    assert len(asked) == 1 and all("no answer within" in row["failure"] for row in found)


def test_a_file_that_cannot_be_read_is_not_called_absent(folder):
    (path,) = folder.glob("*.xqk")
    path.unlink()
    path.mkdir()
    with pytest.raises(xqajit.CacheMiss, match=r"cannot be read: .*Is a directory"):
        serve(folder)


@pytest.fixture
def s3(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
        monkeypatch.delenv(name)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    # fsspec passes these to every S3 client, whatever the release of botocore makes of the environment.
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": settings["ENDPOINT_URL"]})
    monkeypatch.setattr(bundles, "ANSWER_SECONDS", 60)  # moto loads its S3 back end at the first request
    yield s3fs.S3FileSystem()
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def test_machines_share_one_warm_up_through_s3(s3):
    s3.mkdir("kernels")
    for _ in range(2):
        (row,) = rows("warm", *TOY, "--export", "s3://kernels/release-1")
    assert serve("s3://kernels/release-1/").key == row["key"]
    assert len(s3.ls("kernels/release-1", refresh=True)) == 2
    with pytest.raises(xqajit.CacheMiss, match="lacks it"):
        serve("s3://kernels/release-1", factor=3)
    assert "bucket does not exist" in run("warm", *TOY, "--export", "s3://mistyped/x", status=1).output
