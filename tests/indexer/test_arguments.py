"""What the indexer refuses, and that it does so before any launch."""

import numpy as np
import pytest

import xqajit
from tests.indexer.running import scoring
from xqajit.ops.indexer.cases import top_case

MEMORY = np.zeros(4096, np.float32)


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def appending():
    return {"k": zeros(2, 16), "k_cache": zeros(2, 4, 16), "slots": np.int32([0, 1])}


ARGUMENTS = {
    "append_index": appending,
    "index_scores": lambda: scoring([20, 3], 1).arguments,
    "top_slots": lambda: top_case("", [20, 3], 1, 4).arguments,
}
HUGE_TABLE = np.lib.stride_tricks.as_strided(np.zeros(1, np.int32), (2, 2**26 + 1), (0, 4))


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [
        ("append_index", {"k": zeros(2, 16, dtype=np.float32)}, "k has type float32"),
        ("append_index", {"k": zeros(2, 24), "k_cache": zeros(2, 4, 24)}, "head_size=24 must be a multiple of 16"),
        ("append_index", {"k_cache": zeros(2, 4, 16, dtype=np.uint8)}, r"or uint8 \[pages, page_size, 20\]"),
        ("append_index", {"k_cache": zeros(2, 4, 32, dtype=np.uint8)[..., :20]}, "packed page must be contiguous"),
        ("append_index", {"k_cache": zeros(2, 84, dtype=np.uint8)[:, :80].reshape(2, 4, 20)}, "multiples of 16 bytes"),
        ("append_index", {"slots": np.int32([0])}, r"slots has shape \[1\]"),
        ("append_index", {"k": MEMORY.view("f2")[:32].reshape(2, 16), "k_cache": MEMORY.view("f2").reshape(-1, 4, 16)},
         "k_cache overlaps k"),
        ("index_scores", {"weights": zeros(2, 2)}, "weights has type float16"),
        ("index_scores", {"weights": zeros(2, 3, dtype=np.float32)}, r"weights .* must be \[2, 2\]"),
        ("index_scores", {"k_cache": zeros(4, 16, 1, 16)}, "k_cache has shape"),
        ("index_scores", {"k_cache": zeros(4, 16, 20)[..., 4:]}, "multiples of 16 bytes"),
        ("index_scores", {"k_cache": zeros(4, 24, 16)}, "page_size=24 must be a power of two or a multiple of 16"),
        ("index_scores", {"q": zeros(2, 129, 16), "weights": zeros(2, 129, dtype=np.float32)}, "num_q_heads=129"),
        ("index_scores", {"out": zeros(2, 20, dtype=np.float32)}, r"it must be \[2, 48\]"),
        ("index_scores", {"max_q_len": 1}, "only for q_offsets"),
        ("index_scores", {"page_table": HUGE_TABLE}, "room for 1073741840 tokens"),
        ("index_scores", {"out": MEMORY[:96].reshape(2, 48), "weights": MEMORY[:4].reshape(2, 2)}, "overlaps weights"),
        ("top_slots", {"k": 4097}, "k=4097 must be an integer from 1 to 4096"),
        ("top_slots", {"k": 0}, "k=0"),
        ("top_slots", {"page_size": 32}, "scores has 48 positions, but page_table has room for 96"),
        ("top_slots", {"scores": MEMORY}, r"scores has shape \[4096\]; it must be \[batch, positions\]"),
        ("top_slots", {"seq_lens": np.int64([1, 1])}, "seq_lens has type int64"),
        ("top_slots", {"scores": MEMORY[:96].reshape(2, 48), "out": MEMORY[:8].view("i4").reshape(2, 4)},
         "out overlaps scores"),
    ],
)  # fmt: skip
def test_refusals(emulated, function, changes, message):
    engine = emulated()
    with engine.emulator.profile() as profile, pytest.raises(xqajit.Error, match=message):
        getattr(xqajit, function)(**ARGUMENTS[function]() | changes, engine=engine)
    assert not profile.launches


def test_a_shape_that_a_chip_has_no_room_for_is_refused(emulated):
    with pytest.raises(xqajit.SpecError, match=r"num_q_heads=128 with head_size=256 needs .* sm_120"):
        emulated().compile(xqajit.IndexScoresSpec(128, 256), "sm_120")


def test_a_16_bit_cache_has_the_type_of_a_16_bit_query():
    with pytest.raises(xqajit.SpecError, match="kv_dtype='fp16'"):
        xqajit.IndexScoresSpec(64, dtype="bf16", kv_dtype="fp16")
