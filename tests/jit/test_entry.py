import json
import struct
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xqajit.jit.entry import DamagedEntry, Entry
from xqajit.jit.nvrtc import Binary

KEY = "ab" * 32
ENTRY = Entry(KEY, "toy", "sm_80", "13.0.1", 0.5, Binary(b"\x7fELF\0\1", ".version 8.0", 32, 8, 1024))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(cubin=st.binary(), ptx=st.text(), name=st.text())
def test_an_entry_comes_back_as_it_was(cubin, ptx, name):
    entry = Entry(KEY, name, "sm_80", "13.0.1", 0.5, Binary(cubin, ptx, 1, 2, 3))
    assert Entry.decode(entry.encode(), KEY) == entry


def test_every_flipped_bit_and_every_cut_is_noticed():
    data = ENTRY.encode()
    flipped = [data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :] for at in range(len(data)) for bit in range(8)]
    for damaged in [*flipped, *(data[:at] for at in range(len(data))), data + b"\0"]:
        with pytest.raises(DamagedEntry):
            Entry.decode(damaged, KEY)


def test_a_whole_entry_under_another_name_is_refused():
    with pytest.raises(DamagedEntry, match="another kernel"):
        Entry.decode(ENTRY.encode(), "cd" * 32)


HEADER = {
    "key": KEY,
    "kernel": "toy",
    "arch": "sm_80",
    "compiler": "13.0.1",
    "compile_seconds": 0,
    "resources": [1] * 3,
}


def with_header(text):
    body = struct.pack("<III", len(text), 0, 0) + text.encode()
    return struct.pack("<6sHI", b"xqajit", 1, zlib.crc32(body)) + body


@pytest.mark.parametrize(
    "header",
    [
        "[" * 100_000,
        '{"a":' * 100_000,
        "[]",
        "9" * 10_000,
        *(json.dumps(HEADER | {name: [["0"]] * 3}) for name in HEADER),
    ],
    ids=range(4 + len(HEADER)),
)
def test_a_header_with_a_right_checksum_may_still_hold_anything(header):
    assert Entry.decode(with_header(json.dumps(HEADER)), KEY).kernel == "toy"
    with pytest.raises(DamagedEntry, match="header"):
        Entry.decode(with_header(header), KEY)
