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
