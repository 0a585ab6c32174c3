"""FlashInfer's arguments, against a float64 statement of what they mean."""

import inspect
from functools import partial

import pytest
import torch

import xqajit
from xqajit.integrations import flashinfer
from xqajit.integrations.flashinfer import xqa_batch_decode_with_kv_cache

FP8 = torch.float8_e4m3fn
LENS, TABLE = [20, 7], [[2, 0], [1, -1]]


@pytest.fixture(autouse=True)
def on_emulator(emulated, monkeypatch):
    monkeypatch.setattr(flashinfer, "decode_attention", partial(xqajit.decode_attention, engine=emulated(sm_count=1)))
    torch.manual_seed(0)


def inputs(tokens=2, kv_dtype=torch.float16):
    return torch.randn(tokens, 4, 16).half(), torch.randn(3, 2, 16, 2, 16).to(kv_dtype)


def call(query, cache, **options):
    table, lens = torch.tensor(TABLE, dtype=torch.int32), torch.tensor(LENS, dtype=torch.uint32)
    return xqa_batch_decode_with_kv_cache(query, cache, torch.zeros(8, dtype=torch.uint8), table, lens, 32, **options)


def reference(query, cache, scale, drafts=([[1]], [[1]]), window_left=99, sinks=None):
    """`drafts` has each request's matrix of which draft token sees which."""
    rows = []
    for q, draft, length, pages in zip(query.double().split(list(map(len, drafts))), drafts, LENS, TABLE, strict=True):
        k, v = cache.double()[pages].transpose(0, 1).flatten(1, 2)[:, :length].repeat_interleave(2, dim=2)
        visible = torch.cat([torch.ones(len(q), length - len(q)), torch.tensor(draft)], dim=1)
        visible *= torch.arange(length) >= torch.arange(length - len(q), length)[:, None] - window_left
        weights = torch.einsum("shd,thd->sht", q * scale, k).exp() * visible[:, None]
        total = weights.sum(-1) + (0 if sinks is None else sinks.exp())
        rows.append(torch.einsum("sht,thd->shd", weights / total[..., None], v))
    return torch.cat(rows)


def assert_close(result, expected, tolerance=2e-3):
    assert (result.double() - expected).norm() < tolerance * expected.norm()


def packed(drafts):
    rows = [[sum(bit << index for index, bit in enumerate(row)), 0] for draft in drafts for row in draft]
    return torch.tensor(rows, dtype=torch.uint16)


def test_the_signature_is_that_of_flashinfer_0_6_18():
    required = ["query", "kv_cache", "workspace_buffer", "block_tables", "seq_lens", "max_seq_len"]
    optional = {"bmm1_scale": 1.0, "bmm2_scale": 1.0, "window_left": -1, "out": None, "sinks": None}
    optional |= {"kv_layout": "NHD", "enable_pdl": None, "q_len_per_req": 1, "o_scale": 1.0, "mask": None}
    optional |= {"kv_cache_sf": None, "q_cu_seq_lens": None}
    parameters = inspect.signature(xqa_batch_decode_with_kv_cache).parameters.values()
    expected = dict.fromkeys(required, inspect.Parameter.empty) | optional
    assert [(parameter.name, parameter.default) for parameter in parameters] == list(expected.items())


def test_every_form_of_cache():
    query, cache = inputs()
    expected = reference(query, cache, 1.0)
    assert_close(call(query, cache), expected)
    assert_close(call(query, cache.transpose(2, 3).contiguous().unbind(1), kv_layout="HND"), expected)
    assert_close(call(query, cache[:, :1]), reference(query, cache[:, [0, 0]], 1.0))


@pytest.mark.parametrize("window_left", [0, 4])
def test_the_window_leaves_out_the_query_itself(window_left):
    (query, cache), sinks = inputs(), torch.randn(4)
    result = call(query, cache, bmm1_scale=0.25, window_left=window_left, sinks=sinks)
    assert_close(result, reference(query, cache, 0.25, window_left=window_left, sinks=sinks))


@pytest.mark.parametrize("kv_dtype", [torch.float16, FP8])
@pytest.mark.parametrize("form", [float, torch.tensor])
def test_scales(kv_dtype, form):
    query, cache = inputs(kv_dtype=kv_dtype)
    result = call(query, cache, bmm1_scale=form(0.3), bmm2_scale=form(0.7), o_scale=2.0)
    assert_close(result, reference(query, cache, 0.3) * 1.4)


def test_an_fp8_out_holds_bmm2_scale_times_the_product():
    (query, cache), out = inputs(kv_dtype=FP8), torch.empty(2, 4, 16, dtype=FP8)
    assert call(query, cache, bmm1_scale=0.3, bmm2_scale=40.0, o_scale=0.1, out=out) is out
    assert_close(out, reference(query, cache, 0.3) * 40, tolerance=0.04)


CHAIN, TREE, FULL = [[1, 0, 0], [1, 1, 0], [1, 1, 1]], [[1, 0, 0], [1, 1, 0], [1, 0, 1]], [[1, 1, 1]] * 3


def test_drafts():
    query, cache = inputs(6)
    result = call(query, cache, q_len_per_req=3, mask=packed([TREE, FULL]).view(2, 3, 2))
    assert result.shape == (2, 3, 4, 16)
    assert_close(result.flatten(0, 1), reference(query, cache, 1.0, [TREE, FULL]))


def test_ragged_drafts_with_a_window():
    (query, cache), drafts = inputs(4), [[[1]], CHAIN]
    offsets = torch.tensor([0, 1, 4], dtype=torch.int32)
    result = call(query, cache, q_len_per_req=3, mask=packed(drafts), q_cu_seq_lens=offsets, window_left=3)
    assert_close(result, reference(query, cache, 1.0, drafts, window_left=3))


@pytest.mark.parametrize("window_left", [0, 1, 3, 17])
def test_a_window_counts_from_a_draft_tokens_index(window_left):
    query, cache = inputs(6)
    result = call(query, cache, q_len_per_req=3, mask=packed([FULL, TREE]), window_left=window_left)
    assert_close(result.flatten(0, 1), reference(query, cache, 1.0, [FULL, TREE], window_left=window_left))


@pytest.mark.parametrize(
    ("kv_dtype", "options", "message"),
    [
        (torch.uint8, {}, "NVFP4"),
        (FP8, {"kv_cache_sf": torch.zeros(1)}, "NVFP4"),
        (FP8, {"q_len_per_req": 3}, "no multiple"),
        (FP8, {"q_len_per_req": 2, "mask": torch.ones(1, 2, 2, dtype=torch.bool)}, "uint16"),
        (torch.float16, {"bmm2_scale": torch.ones(16)}, "bmm2_scale is .* one float32 value"),
        (torch.float16, {"bmm1_scale": None}, "bmm1_scale=None"),
        (torch.float16, {"sinks": [0.0] * 4}, "sinks must be a torch.Tensor"),
        (torch.float16, {"out": torch.empty(4, 2, 16).half()}, "out has shape"),
        (torch.float16, {"out": torch.empty(2, 4, 16, dtype=FP8)}, "8-bit kv_cache"),
    ],
)
def test_refusals(kv_dtype, options, message):
    with pytest.raises(xqajit.InputError, match=message):
        call(*inputs(kv_dtype=kv_dtype), **options)
