"""Wrong specs and arguments are refused by name, before any launch."""

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, decode, sample, small

NEW = np.zeros((2, 2, 64), np.float16)
BEAMS = np.zeros((1, 2, 8), np.int32)
PER_HEAD = np.ones(8, np.float32)
CACHE = np.zeros((3, 16, 2, 68), np.float16)


@pytest.mark.parametrize(
    ("named", "changes"),
    [
        ("q has type", {"q": np.zeros((2, 8, 64), np.float32)}),
        ("q has shape", {"q": np.zeros((8, 64), np.float16)}),
        ("q has a stride", {"q": np.zeros((2, 8, 128), np.float16)[..., ::2]}),
        ("k_cache has heads of size", {"q": np.zeros((2, 8, 32), np.float16)}),
        ("multiples of 16 bytes", {"k_cache": CACHE[..., :64]}),
        ("v_cache has shape", {"v_cache": CACHE}),
        ("seq_lens", {"seq_lens": np.int64([5, 5])}),
        ("seq_lens", {"seq_lens": [5, 5]}),
        ("page_table", {"page_table": np.zeros((3, 4), np.int32)}),
        ("without a page_table", {"page_table": None}),
        ("kv_layout", {"kv_layout": "nhd"}),
        ("pack_mask", {"draft_mask": np.ones((2, 1), bool)}),
        ("kv_dtype", {"kv_dtype": "fp8"}),
        ("scale", {"scale": float("nan")}),
        ("scale", {"scale": 10**400}),
        ("k_scale", {"k_scale": 2.0}),
        ("v_scale", {"v_scale": np.ones(1, np.float32)}),
        ("q_scale", {"q_scale": 0.5}),
        ("q has type float8_e4m3, which needs a k_cache", {"q": np.zeros((2, 8, 64), np.uint8)}),
        ("out_scale", {"out_scale": 0.5}),
        ("window", {"window": 0}),
        ("window", {"window": True}),
        ("chunk", {"chunk": 2.5}),
        ("softcap", {"softcap": 0.0}),
        ("skip_softmax", {"skip_softmax": 0}),
        ("sinks", {"sinks": PER_HEAD[:2]}),
        ("causal", {"causal": "yes"}),
        ("window needs", {"causal": False, "window": 4}),
        ("alibi_slopes needs", {"causal": False, "alibi_slopes": PER_HEAD}),
        ("rope needs", {"causal": False, "rope": xqajit.Rope(64)}),
        ("rotary_dim", {"rope": xqajit.Rope(128)}),
        ("rope=", {"rope": {"theta": 1e4}}),
        ("positions has no meaning", {"positions": np.int32([1, 2])}),
        ("without v_new", {"k_new": NEW}),
        ("prompt_lens has no meaning", {"prompt_lens": np.int32([1])}),
        ("max_q_len is only", {"max_q_len": 1}),
        ("draft_mask has shape", {"draft_mask": np.ones((2, 2), np.uint32)}),
        ("draft_mask cannot go", {"draft_mask": np.ones((2, 1), np.uint32), "beam_indices": BEAMS}),
        ("beam_indices has 1 requests", {"beam_indices": BEAMS[:, :1]}),
        ("out has type", {"out": np.zeros((2, 8, 64), np.float32)}),
        ("out is read-only", {"out": np.broadcast_to(np.zeros(64, np.float16), (2, 8, 64))}),
    ],
)
def test_a_wrong_argument(emulated, named, changes):
    engine = emulated()
    with engine.emulator.profile() as profile, pytest.raises(xqajit.InputError, match=named):
        decode(sample(small(), [5, 5]), engine, **changes)
    assert profile.launches == 0


@pytest.mark.parametrize(
    "change",
    [
        {"head_size": 100},
        {"head_size": 520},
        {"head_size": "64; //"},
        {"num_kv_heads": 3},
        {"num_q_heads": True},
        {"page_size": 24},
        {"dtype": "float32"},
        {"kv_dtype": "bfloat16"},
        {"dtype": "fp8", "kv_dtype": "e5m2"},
        {"new_dtype": "bfloat16"},
        {"beam_width": 17},
        {"beam_width": 2, "max_q_len": 2},
        {"rope_style": "{{ 1 }}"},
        {"draft_mask": 1},
        {"family": "scalar"},
        {"stages": 1},
    ],
    ids=str,
)
def test_a_wrong_spec(change):
    with pytest.raises(xqajit.SpecError, match=next(iter(change))):
        small(**change)


@pytest.mark.parametrize(
    ("arch", "change", "reason"),
    [
        ("sm_80", {}, "sm_80"),
        ("sm_90a", {"beam_width": 2}, "beams"),
        ("sm_90a", {"skip_softmax": True}, "skip_softmax"),
        ("sm_90a", {"tile_tokens": 48}, "tile_tokens=48"),
    ],
)
def test_a_forced_family_that_cannot_serve_says_why(emulated, arch, change, reason):
    with pytest.raises(xqajit.SpecError, match=reason):
        emulated().compile(small(family="wgmma", **change), arch)


def test_a_kernel_serves_fewer_queries_but_no_other_spec(engine):
    kernel = engine.kernel(small(max_q_len=4))
    check(sample(small(), [20]), engine, lambda engine, **arguments: kernel(**arguments))
    with pytest.raises(xqajit.InputError, match="max_q_len=4"):
        kernel(**sample(small(), [20], 5).arguments)
    with pytest.raises(xqajit.InputError, match="page_size=16"):
        kernel(**sample(small(page_size=8), [20]).arguments)


def test_a_cache_in_the_other_layout_is_pointed_out(emulated):
    with pytest.raises(xqajit.SpecError, match="pass kv_layout='NHD'"):
        xqajit.decode_attention(**sample(small(), [5]).arguments, kv_layout="HND", engine=emulated())
