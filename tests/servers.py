"""Starts vLLM's or SGLang's HTTP server, on the loopback interface."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[1]


def from_bundle(folder, selection):
    """Warms a bundle. Returns the variables of a server that has nothing else, and may not compile."""
    warm = f"warm {selection} --dtype float16 --arch sm_90a --export {folder / 'bundle'}"
    subprocess.run([sys.executable, "-m", "xqajit", *warm.split()], check=True)
    return {
        "XQAJIT_BUNDLES": str(folder / "bundle"),
        "XQAJIT_CACHE_DIR": str(folder / "empty"),
        "XQAJIT_NO_COMPILE": "1",
        "PYTHONPATH": str(ROOT),
    }


@contextmanager
def serving(command, variables, probe):
    """`command` is a module and its arguments. Yields the address and the process, once the page `probe` answers."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    words = [sys.executable, "-m", *command.split(), "--host", "127.0.0.1", "--port", str(port)]
    server = psutil.Popen(words, env=os.environ | variables)
    try:
        deadline, url = time.monotonic() + 600, f"http://127.0.0.1:{port}"
        while not _answers(url + probe):
            assert server.poll() is None and time.monotonic() < deadline, "the server did not start"
            time.sleep(0.5)
        yield url, server
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in (*server.children(recursive=True), server):
                process.kill()
        server.wait()


def _answers(url):
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=60).ok
