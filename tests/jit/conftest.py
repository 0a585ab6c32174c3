"""The factory's tests use the toy op, and see neither the user's settings nor a GPU."""

import logging
import os

import pytest

from tests.jit import toy
from xqajit.runtime import devices


@pytest.fixture(autouse=True)
def templates():
    with toy.installed() as editable:
        yield editable


@pytest.fixture(autouse=True)
def cache_dir(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("XQAJIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XQAJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(devices, "probe", lambda: devices.Driver(0, [], "no NVIDIA driver"))
    return tmp_path / "cache"


@pytest.fixture
def warned(caplog):
    """warned() gives the warnings that xqajit has logged."""
    return lambda: [r.getMessage() for r in caplog.records if r.name == "xqajit" and r.levelno >= logging.WARNING]
