"""Import this before SGLang, which otherwise listens on every address, and asks a public one for its own."""

import ipaddress
import os
import socket
import sys

import psutil

HOST = "127.0.0.1"
# Without a port, SGLang binds every address to find a free one. With a file as the store, nothing listens on it.
OPTIONS = {"host": HOST, "nccl_port": 29611}

os.environ |= {"SGLANG_HOST_IP": HOST, "MASTER_ADDR": HOST, "GLOO_SOCKET_IFNAME": "lo"}
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


def store_in(folder):
    """Returns the variable that replaces torch's TCP store, which listens on every address."""
    return {"SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{folder}/store"}


def check_sockets(process):
    """The audit hook below does not see the sockets of compiled code."""
    for each in (process, *process.children(recursive=True)):
        if each.status() != psutil.STATUS_ZOMBIE:
            for connection in each.net_connections():
                assert all(_is_loopback(end.ip) for end in (connection.laddr, connection.raddr) if end), connection


def _is_loopback(host):
    return host == "localhost" or ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


def _audit(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        opened, address = arguments
        if opened.family in (socket.AF_INET, socket.AF_INET6) and not _is_loopback(address[0]):
            raise RuntimeError(f"{event} to {address} would leave the loopback interface")


sys.addaudithook(_audit)
