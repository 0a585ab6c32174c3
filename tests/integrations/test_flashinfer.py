"""FlashInfer's arguments, against a float64 statement of what they mean."""

import ast
import inspect
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import xqajit
from tests.integrations.launches import TorchKernels
from xqajit.integrations import flashinfer
from xqajit.integrations.flashinfer import (
    trtllm_batch_context_with_kv_cache,
    trtllm_batch_decode_with_kv_cache,
    xqa_batch_decode_with_kv_cache,
)
from xqajit.ops.packed import pack_nvfp4, unpack_nvfp4

FP8 = torch.float8_e4m3fn
LENS, TABLE = [20, 7], [[2, 0], [1, -1]]


@pytest.fixture(autouse=True)
def on_emulator(emulated, monkeypatch):
    monkeypatch.setattr(
        flashinfer.attend, "decode_attention", partial(xqajit.decode_attention, engine=emulated(sm_count=1))
    )
    torch.manual_seed(0)


def inputs(tokens=2, kv_dtype=torch.float16):
    return torch.randn(tokens, 4, 16).half(), torch.randn(3, 2, 16, 2, 16).to(kv_dtype)


def call(query, cache, function=xqa_batch_decode_with_kv_cache, **options):
    table, lens = torch.tensor(TABLE, dtype=torch.int32), torch.tensor(LENS, dtype=torch.uint32)
    return function(query, cache, torch.zeros(8, dtype=torch.uint8), table, lens, 32, **options)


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
    assert result.shape == expected.shape
    assert ((result.double() - expected).norm(dim=-1) < tolerance * expected.norm(dim=-1)).all()


def packed(drafts):
    rows = [[sum(bit << index for index, bit in enumerate(row)), 0] for draft in drafts for row in draft]
    return torch.tensor(rows, dtype=torch.uint16)


@pytest.mark.skipif(not find_spec("flashinfer"), reason="needs FlashInfer's source, as in `make test-pinned`")
@pytest.mark.parametrize("name", flashinfer.__all__)
def test_the_signature_is_flashinfers(name):
    """Its source is only parsed, since importing it needs CUDA. A later release adds parameters at the end."""
    function, file = getattr(flashinfer, name), "prefill.py" if "context" in name else "decode.py"
    source = ast.parse(Path(find_spec("flashinfer").origin).with_name(file).read_text())
    (theirs,) = (node.args for node in source.body if getattr(node, "name", None) == function.__name__)
    defaults = [inspect.Parameter.empty] * (len(theirs.args) - len(theirs.defaults))
    defaults += map(ast.literal_eval, theirs.defaults)
    expected = [(argument.arg, default) for argument, default in zip(theirs.args, defaults, strict=True)]
    ours = [(parameter.name, parameter.default) for parameter in inspect.signature(function).parameters.values()]
    assert ours[: len(expected)] == expected and not theirs.kwonlyargs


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


@pytest.mark.parametrize(("size", "scale"), [(9000, 1.0), (1e-4, 1e-4), (1, -0.3), (1, 0.0)])
def test_a_tensor_scale_neither_overflows_q_nor_rounds_it(size, scale):
    query, cache = inputs()
    query = (query.clamp(-3, 3) * size).half()
    cache[:, 0] *= min(1 / size / (abs(scale) or 1) / 4, 1e4)
    result = call(query, cache, bmm1_scale=torch.tensor(scale))
    assert_close(result, reference(query, cache, scale))


@pytest.mark.parametrize("count", [{}, {"q_len_per_req": None}])
def test_offsets_need_no_count_unless_a_mask_has_its_width(count):
    (query, cache), drafts = inputs(4), [[[1]], CHAIN]
    offsets = torch.tensor([0, 1, 4], dtype=torch.int32)
    assert_close(call(query, cache, q_cu_seq_lens=offsets, **count), reference(query, cache, 1.0, drafts))
    with pytest.raises(xqajit.InputError, match="q_len_per_req"):
        call(query, cache, q_cu_seq_lens=offsets, mask=packed(drafts), **count)


def test_an_fp8_out_holds_bmm2_scale_times_the_product():
    (query, cache), out = inputs(kv_dtype=FP8), torch.empty(2, 4, 16, dtype=FP8)
    assert call(query, cache, bmm1_scale=0.3, bmm2_scale=40.0, o_scale=0.1, out=out) is out
    assert_close(out, reference(query, cache, 0.3) * 40, tolerance=0.06)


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
    ("as_pair", "options"),
    [
        (False, {}),
        (True, {}),
        (True, {"function": trtllm_batch_decode_with_kv_cache, "kv_layout": "NHD"}),
        (True, {"function": trtllm_batch_decode_with_kv_cache, "kv_layout": "NHD", "backend": "xqa"}),
    ],
)
def test_an_nvfp4_cache(as_pair, options):
    query, (data, scales) = torch.randn(2, 8, 64).half(), pack_nvfp4(torch.randn(3, 2, 16, 2, 64).numpy())
    held, data, scales = (torch.from_numpy(x) for x in (unpack_nvfp4(data, scales), data, scales))
    if as_pair:
        data, scales = data.view(torch.float4_e2m1fn_x2).unbind(1), scales.view(FP8).unbind(1)
    result = call(query, data, kv_cache_sf=scales, bmm1_scale=torch.tensor(0.1), bmm2_scale=2.0, **options)
    assert_close(result, 2 * reference(query, held.repeat_interleave(2, dim=3), 0.1))


@pytest.mark.parametrize(
    ("kv_dtype", "options", "message"),
    [
        (torch.uint8, {}, "NVFP4"),
        (FP8, {"kv_cache_sf": torch.zeros(1)}, "NVFP4"),
        (FP8, {"q_len_per_req": 3}, "no multiple"),
        (FP8, {"q_len_per_req": 2, "mask": torch.ones(1, 2, 2, dtype=torch.bool)}, "uint16.*pack_mask"),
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


def trtllm(query, cache, **options):
    """Its default layout has the heads first."""
    return call(query, cache.transpose(2, 3), trtllm_batch_decode_with_kv_cache, **options)


def test_trtllms_drafts_are_causal_and_stay_flat():
    (query, cache), sinks = inputs(6), torch.randn(4)
    result = trtllm(query, cache, q_len_per_req=3, bmm1_scale=0.3, bmm2_scale=2.0, window_left=4, sinks=sinks)
    assert_close(result, 2 * reference(query, cache, 0.3, [CHAIN, CHAIN], 4, sinks))
    ragged = {"q_len_per_req": None, "max_q_len": 3, "cum_seq_lens_q": torch.tensor([0, 1, 4], dtype=torch.int32)}
    assert_close(trtllm(query[:4], cache, **ragged), reference(query[:4], cache, 1.0, [[[1]], CHAIN]))


def test_auto_means_interleaved_scales_on_sm_100(emulated, monkeypatch):
    monkeypatch.setattr(flashinfer.trtllm, "default_engine", lambda: emulated("sm_100"))
    with pytest.raises(xqajit.InputError, match="interleaved"):
        trtllm(*inputs(), kv_cache_sf=(torch.zeros(1), torch.zeros(1)))


def context(query, cache, batch_size=2, **options):
    """The arrays have a third request, which only `batch_size` leaves out."""
    table, lens, offsets = (torch.tensor(x, dtype=torch.int32) for x in ([*TABLE, [9, 9]], [*LENS, 5], [0, 1, 4, 2]))
    given = query, cache.transpose(2, 3), None, table, lens, 3, 20, 0.3, 2.0, batch_size, offsets, None
    return trtllm_batch_context_with_kv_cache(*given, **options)


def test_the_context_call():
    (query, cache), sinks = inputs(4), torch.randn(4)
    result = context(query, cache, window_left=4, sinks=sinks)
    assert_close(result, 2 * reference(query, cache, 0.3, [[[1]], CHAIN], 4, sinks))
    assert_close(context(query, cache, causal=False), 2 * reference(query, cache, 0.3, [[[1]], [[1] * 3] * 3]))


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 4}, {"window_left": 3, "causal": False}, {"backend": "xqa"}, {"kv_cache_sf": torch.zeros(1)}],
)
def test_the_context_calls_refusals(options):
    with pytest.raises(xqajit.InputError, match=next(iter(options))):
        context(*inputs(4), **options)


def test_an_fp8_query_is_not_converted():
    query, cache = inputs(kv_dtype=FP8)
    query, table, lens = query.to(FP8), torch.tensor(TABLE, dtype=torch.int32), torch.tensor(LENS, dtype=torch.int32)
    with TorchKernels() as others:
        trtllm_batch_decode_with_kv_cache(query, cache, None, table, lens, 32, out_dtype=torch.float16, kv_layout="NHD")
    assert not others


def test_trtllms_log_sum_exp_is_in_base_2():
    (query, cache), buffer = inputs(), torch.zeros(2, 4)
    keys = [cache.double()[pages, 0].flatten(0, 1)[:length] for pages, length in zip(TABLE, LENS, strict=True)]
    logits = [
        torch.einsum("hd,thd->ht", q, k.repeat_interleave(2, 1)) for q, k in zip(query.double(), keys, strict=True)
    ]
    expected = torch.stack([(2**each).sum(-1).log2() for each in logits])
    assert_close(trtllm(query, cache, bmm1_scale=0.693147, return_lse=True)[1], expected)
    assert trtllm(query, cache, bmm1_scale_log2=torch.ones(1), lse=buffer).shape == query.shape
    assert_close(buffer, expected)


def test_a_huge_sink_keeps_a_finite_log_sum_exp_in_base_2():
    out, lse = trtllm(*inputs(), sinks=torch.tensor([torch.inf, 3e38, 1e38, 0]), return_lse=True)
    assert not out[:, :3].any() and (lse[:, :2] == torch.finfo(torch.float32).max).all()
    assert torch.allclose(lse[:, 2], torch.tensor(1.442695e38))


@pytest.mark.parametrize(
    ("query_dtype", "out_dtype", "tolerance"),
    [(FP8, None, 0.06), (FP8, torch.float16, 2e-3), (torch.float16, torch.bfloat16, 1e-2)],
)
def test_trtllms_types(query_dtype, out_dtype, tolerance):
    query, cache = inputs(kv_dtype=FP8)
    result = trtllm(query.to(query_dtype), cache, bmm1_scale=0.3, bmm2_scale=8.0, out_dtype=out_dtype)
    assert result.dtype == (out_dtype or query_dtype)
    assert_close(result, 8 * reference(query.to(query_dtype), cache, 0.3), tolerance)


@pytest.mark.slow
def test_trtllms_threshold_is_our_skip_factor(monkeypatch):
    (query, cache), factors, attend = inputs(), [], flashinfer.attend.decode_attention

    def recorded(*arrays, **options):
        factors.append(options["skip_softmax"])
        return attend(*arrays, **options)

    monkeypatch.setattr(flashinfer.attend, "decode_attention", recorded)
    for factor in (0.0, 1e-30):
        assert_close(trtllm(query, cache, skip_softmax_threshold_scale_factor=factor), reference(query, cache, 1.0))
    assert factors == [None, 1e-30]


@pytest.mark.parametrize(
    "options",
    [
        {"out_dtype": "nvfp4"},
        {"out_dtype": torch.float32},
        {"o_sf_scale": 1.0},
        {"kv_cache_sf": (torch.zeros(1), torch.zeros(1)), "backend": "trtllm-gen"},
        {"uses_shared_paged_kv_idx": False},
        {"enable_block_sparse_attention": True},
        {"cp_world": 2},
        {"sparse_top_k": 4},
        {"max_q_len": 2},
        {"backend": "fa2"},
        {"o_scale": 2.0, "backend": "trtllm-gen"},
        {"lse": torch.zeros(4, 2)},
    ],
)
def test_trtllms_refusals(options):
    with pytest.raises(xqajit.InputError, match=next(iter(options))):
        trtllm(*inputs(), **options)


def test_an_idle_rank_may_have_no_longest_query():
    (query, cache), none, offsets = inputs(0), torch.zeros(0, 1, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    given = query, cache, None, none, none[:, 0], 0
    xqa = xqa_batch_decode_with_kv_cache(*given, q_len_per_req=0, q_cu_seq_lens=offsets, mask=packed([[]]))
    trtllm = trtllm_batch_decode_with_kv_cache(*given, kv_layout="NHD", max_q_len=0, cum_seq_lens_q=offsets)
    assert xqa.shape == trtllm.shape == query.shape


@pytest.mark.parametrize("scale", [1e6, torch.tensor(1e-7)])
@pytest.mark.parametrize("kv_dtype", [torch.float16, FP8])
def test_a_bfloat16_result_of_a_float16_query_has_its_own_range(scale, kv_dtype):
    query, cache = inputs(kv_dtype=kv_dtype)
    options = {"bmm1_scale": 0.25, "bmm2_scale": scale, "out_dtype": torch.bfloat16, "kv_layout": "NHD"}
    result = call(query, cache, trtllm_batch_decode_with_kv_cache, **options)
    assert_close(result, reference(query, cache, 0.25) * scale, 8e-3)


@pytest.mark.parametrize(
    "wrong",
    [
        {"out": torch.zeros(1, 1, 16).bfloat16().expand(2, 4, 16)},
        {"o_scale": torch.ones(2)},
        {"return_lse": torch.ones(2, 4)},
        {"skip_softmax_threshold_scale_factor": torch.ones(2)},
    ],
)
def test_a_refused_trtllm_call_names_the_argument_and_writes_nothing(wrong):
    lse = torch.zeros(2, 4)
    with pytest.raises(xqajit.InputError, match=next(iter(wrong))):
        call(*inputs(), trtllm_batch_decode_with_kv_cache, kv_layout="NHD", lse=lse, **wrong)
    assert not lse.any()
