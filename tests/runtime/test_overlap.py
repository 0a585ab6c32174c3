"""A written array shares no byte with another argument, but for the uses in place."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices
from numpy.lib.stride_tricks import as_strided

import xqajit
from tests.runtime.probe import bound, rows, scaled
from tests.rwkv.float64_blocks import CHANNELS, HEADS, SIZE, time_weights
from xqajit.runtime import overlap
from xqajit.runtime.arguments import Viewed, split

LENS, FIRST = np.int32([20, 9]), np.int32([0, 1])
ROPE = xqajit.Rope(64)


def random(*shape, dtype=np.float16):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def check(**arrays):
    """The first one is written."""
    _, sizes, _, addresses = split(arrays)
    overlap.Overlaps.of(Viewed(arrays, sizes).views, {0}, ()).check(addresses)


def is_refused(**arrays):
    try:
        check(**arrays)
    except xqajit.InputError:
        return True
    return False


@settings(max_examples=300, derandomize=True, deadline=None)
@given(basic_indices((3, 4, 4), min_dims=1), basic_indices((2, 6, 8), min_dims=1))
def test_two_views_are_refused_exactly_if_they_share_a_byte(first, second):
    memory = np.zeros(96, np.uint8)
    out, x = memory.view(np.float16).reshape(3, 4, 4)[first], memory.reshape(2, 6, 8)[second]
    out[...] = 1.1  # neither byte is zero
    assert is_refused(out=out, x=x) == x.any()


@pytest.mark.parametrize("strides", [(4, 12), (12, 4), (8, 12), (4, 8), (2, 6), (-8, 12), (12, -6), (3, 12)])
def test_an_array_is_refused_exactly_if_its_own_rows_overlap(strides):
    elements = as_strided(np.arange(99, dtype=np.int8)[40:], (3, 3, 4), (*strides, 1))
    assert is_refused(out=elements) == (len(np.unique(elements)) < elements.size)


def test_a_search_that_gives_up_refuses(monkeypatch):
    memory = np.zeros((9, 30, 40), np.int8)
    out, x = memory[::2, ::3, :7], memory.reshape(-1)[7:].reshape(-1, 43)[::4, :2]
    monkeypatch.setattr(overlap, "_MOST_WORK", 1)
    with pytest.raises(xqajit.InputError, match="out and x interleave too irregularly"):
        check(out=out, x=x)


def test_later_calls_and_bound_ones_are_checked(engine, monkeypatch):
    memory = np.tile(rows(4), 3)
    x, beside = memory[:3, :4], memory[:3, 4:8]
    assert np.array_equal(scaled(x, out=beside, engine=engine), 2 * x)
    with pytest.raises(xqajit.InputError, match="out overlaps x"):
        scaled(x, out=memory[1:, :4], engine=engine)
    with pytest.raises(xqajit.InputError, match="out overlaps x"):
        bound(x, out=memory[1:, :4])
    monkeypatch.setattr(overlap, "_share_a_byte", None)  # the search is slow, so its answers are kept
    scaled(x, out=beside, engine=engine)


def refused_calls():
    q, (k, v), x, lse = random(3, 8, 64), random(2, 2, 20, 2, 64), random(1, 2, 8, 64), np.zeros((2, 8), np.float32)
    square, pages, latent = random(2, 2, 64), random(2, 16, 576), random(3, 16, 576)
    r, state = random(1, 1, 1, 64, dtype=np.float32), random(1, 1, 64, 64, dtype=np.float32)
    wkv_state = np.zeros((1, HEADS, SIZE, SIZE), np.float32)
    token, in_state = np.zeros((1, 1, CHANNELS), np.float32), wkv_state.reshape(1, -1)[:, :CHANNELS]
    mla = {"page_table": FIRST[:, None], "scale": 1.0, "out": latent[1:, :, :512]}
    fused = {"k_new": k[:, 0], "v_new": square}
    return [
        ("out overlaps q", xqajit.decode_attention, (q[:2], k, v, LENS), {"out": q[1:]}),
        ("out overlaps v_cache", xqajit.decode_attention, (q[:2], k, v, LENS), {"out": v.reshape(-1, 8, 64)[:2]}),
        ("k_cache overlaps k_new", xqajit.decode_attention, (q[:2], k, v, LENS), fused),
        ("out overlaps q", xqajit.mla_decode, (latent[:2], pages, FIRST), mla),
        ("out overlaps k", xqajit.sdpa, (x, x, x), {"out": x}),
        ("out overlaps x", xqajit.apply_rope, (square, FIRST, ROPE), {"out": square.swapaxes(0, 1)}),
        ("k_cache overlaps v_cache", xqajit.append_kv, (square, square, k, k, FIRST), {}),
        ("kv_cache overlaps latent", xqajit.append_mla, (pages[0, :2, :512], q[:2, 0], pages, FIRST), {}),
        ("k overlaps k_rope", xqajit.concat_mla_k, (q, random(3, 8, 32), q[:, :1, :32]), {}),
        (r"out overlaps outs\[1\]", xqajit.merge_states, ([q[:2], q[1:]], [lse, lse]), {"out": q[:2]}),
        ("state overlaps u", xqajit.wkv6, (r, r, r, r, state[0, :, 0], state), {}),
        ("shift_state overlaps wkv_state", xqajit.rwkv6_time_mix, (token, time_weights(), in_state, wkv_state), {}),
        ("wkv_state overlaps x", xqajit.rwkv6_time_mix, (in_state[None], time_weights(), token[0], wkv_state), {}),
    ]


@pytest.mark.parametrize(("message", "function", "arguments", "options"), refused_calls())
def test_every_op_refuses_before_it_launches(emulated, message, function, arguments, options):
    engine = emulated()
    with engine.emulator.profile() as profile, pytest.raises(xqajit.InputError, match=message):
        function(*arguments, **options, engine=engine)
    assert not profile.launches


def calls_in_place():
    k, v = random(2, 2, 20, 2, 64)
    lse, mla = np.zeros((2, 8), np.float32), {"page_table": FIRST[:, None], "scale": 0.1}
    keys = random(1, 2, 9, 64, dtype=np.float32)
    return {
        "decode": (random(2, 8, 64), lambda q, **o: xqajit.decode_attention(q, k, v, LENS, **o)),
        "mla": (
            random(2, 16, 512),
            lambda q, **o: xqajit.mla_decode((q, random(2, 16, 64)), random(2, 16, 576), FIRST + 9, **mla, **o),
        ),
        "sdpa": (random(2, 6, 43, 64), lambda q, **o: xqajit.sdpa(q, k.swapaxes(1, 2), v.swapaxes(1, 2), **o)),
        "scalar sdpa": (random(1, 6, 22, 64, dtype=np.float32), lambda q, **o: xqajit.sdpa(q, keys, keys, **o)),
        "rope": (random(2, 2, 64), lambda x, **o: xqajit.apply_rope(x, FIRST, ROPE, **o)),
        "merge": (random(2, 8, 64), lambda x, **o: xqajit.merge_states([x + 1, x], [lse, lse], **o)[0]),
    }


@pytest.mark.parametrize("name", calls_in_place())
def test_the_uses_in_place_give_the_same_result(engine, name):
    x, function = calls_in_place()[name]
    want = function(x, engine=engine)
    assert function(x, out=x, engine=engine) is x and np.array_equal(x, want)
