"""FlashAttention's calls, against a float64 statement of what its documentation says."""

import inspect
from functools import partial
from itertools import accumulate, pairwise

import pytest
import torch

import xqajit
from tests.attention.draws import Dice
from tests.integrations.launches import TorchKernels
from tests.marks import quick_only
from xqajit.integrations import flash_attn, flash_attn_interface

FP8 = torch.float8_e4m3fn


@pytest.fixture
def fa(emulated):
    torch.manual_seed(0)

    class Calls:
        engine = emulated(sm_count=1)
        dense = partial(flash_attn.flash_attn_func, engine=engine, return_softmax_lse=True)
        varlen = partial(flash_attn.flash_attn_varlen_func, engine=engine, return_softmax_lse=True)
        cached = partial(flash_attn.flash_attn_with_kvcache, engine=engine, return_softmax_lse=True)

    return Calls


def random(*shape):
    return torch.randn(shape).half()


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def reference(q, k, v, causal=False, window_size=(-1, -1), softmax_scale=None, qv=None, **options):
    """One sequence's result [S, H, Dv] and log-sum-exp [H, S]."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    logits = torch.einsum("shd,thd->hst", q.double(), k)
    if qv is not None:
        logits += torch.einsum("shd,thd->hst", qv.double(), v)
    logits *= softmax_scale or (q.shape[-1] + (0 if qv is None else qv.shape[-1])) ** -0.5
    if cap := options.get("softcap"):
        logits = cap * (logits / cap).tanh()
    at, key = torch.arange(len(k) - len(q), len(k))[:, None], torch.arange(len(k))
    if "alibi_slopes" in options:
        logits -= options["alibi_slopes"][:, None, None] * (at - key).abs()
    left, right = window_size[0], 0 if causal else window_size[1]
    hidden = ((key < at - left) & (left >= 0)) | ((key > at + right) & (right >= 0))
    if chunk := options.get("attention_chunk"):
        hidden |= key // chunk != at // chunk
    logits = logits.masked_fill(hidden, -torch.inf)
    lse = logits.logsumexp(-1)
    if "s_aux" in options:
        lse = lse.logaddexp(options["s_aux"].double()[:, None])
    return torch.einsum("hst,thd->shd", (logits - lse[..., None]).exp().nan_to_num(0), v), lse


def assert_rows(out, lse, expected, tolerance=3e-3):
    assert out.shape == expected[0].shape
    assert ((out.double() - expected[0]).norm(dim=-1) <= tolerance * expected[0].norm(dim=-1)).all()
    torch.testing.assert_close(lse.double(), expected[1], atol=5e-3, rtol=0)


def spans(offsets):
    return [slice(*ends) for ends in pairwise(offsets.tolist())]


def tokens_of(cache, pages, length):
    return cache.double()[pages.long()].flatten(0, 1)[:length]


MASKS = [
    {},
    {"causal": True},
    {"causal": True, "window_size": (2, 5)},
    {"window_size": (0, 0)},
    {"window_size": (3, -1)},
    {"window_size": (-1, 1)},
    {"window_size": (4, 2), "softcap": 1.0, "softmax_scale": 0.5},
    {"attention_chunk": 3},
    {"attention_chunk": 4, "causal": True},
    {"alibi_slopes": torch.tensor([0.5, 0.25, 0.1, 0.0])},
    {"s_aux": torch.tensor([0.0, 1.0, 2.0, -1.0]).half(), "causal": True},
]


@pytest.mark.parametrize("options", MASKS)
def test_dense_and_packed_keys(fa, options):
    for length in (19, 2):  # with 2, some queries stand before every key
        q, (k, v) = random(2, 4, 4, 16), random(2, 2, length, 2, 16)
        out, lse = fa.dense(q, k, v, **options)
        for b in range(2):
            assert_rows(out[b], lse[b], reference(q[b], k[b], v[b], **options))
    at, keys_at = ints(0, 4, 4, 7, 9), ints(0, 19, 22, 23, 23)
    q, (k, v) = random(9, 4, 16), random(2, 23, 2, 16)
    out, lse = fa.varlen(q, k, v, at, keys_at, 4, 19, **options)
    assert lse.is_contiguous()
    for rows, keys in zip(spans(at), spans(keys_at), strict=True):
        assert_rows(out[rows], lse[:, rows], reference(q[rows], k[keys], v[keys], **options))


def test_the_longest_lengths_may_be_tensors(fa):
    q, (k, v), at = random(5, 4, 16), random(2, 5, 2, 16), ints(0, 1, 5)
    out, lse = fa.varlen(q, k, v, at, at, at.diff().max(), at.diff().max())
    for rows in spans(at):
        assert_rows(out[rows], lse[:, rows], reference(q[rows], k[rows], v[rows]))


def test_offsets_of_new_keys_without_any_as_sglang_passes_them(fa):
    q, caches, at, table = random(4, 4, 16), random(2, 3, 16, 2, 16), ints(0, 1, 4), ints([2, 0], [1, 1])
    lengths = ints(20, 5)
    given = {"cu_seqlens_q": at, "max_seqlen_q": 3, "page_table": table, "cache_seqlens": lengths}
    out, lse = fa.cached(q, *caches, cu_seqlens_k_new=ints(0, 20, 25), causal=True, **given)
    for rows, pages, length in zip(spans(at), table, lengths, strict=True):
        keys = (tokens_of(x, pages, length) for x in caches)
        assert_rows(out[rows], lse[:, rows], reference(q[rows], *keys, causal=True))


def test_sglangs_keywords(fa):
    q, (k, v), sinks, lengths = random(2, 1, 4, 16), random(2, 2, 9, 2, 16), torch.rand(4), ints(9, 4)
    plan = flash_attn.get_scheduler_metadata(batch_size=2, num_heads=4, cache_seqlens=lengths)
    given = {"ver": 3, "max_seqlen_k": 9, "scheduler_metadata": plan, "score_mod": None, "rel_bias_presheared": False}
    out, lse = fa.cached(q, k, v, cache_seqlens=lengths, sinks=sinks, **given)
    assert_rows(out[1], lse[1], reference(q[1], k[1, :4], v[1, :4], s_aux=sinks))
    out, lse = fa.cached(None, None, v, qv=q, only_qv=True, cache_seqlens=lengths)
    assert_rows(out[1], lse[1], reference(q[1], v[1, :4], v[1, :4]))


@pytest.mark.slow
def test_the_packed_calls(fa):
    qkv, q, at = random(1, 4, 3, 2, 16), random(1, 4, 4, 16), ints(0, 4)
    kv, given = qkv[:, :, 1:], {"window_size": torch.tensor([1, 2]), "return_attn_probs": True, "engine": fa.engine}
    joined = torch.cat([q, kv.flatten(2, 3)], 2)
    for own, (out, lse, dropped) in [
        (qkv[0, :, 0], flash_attn.flash_attn_qkvpacked_func(qkv, 0.0, 0.3, **given)),
        (qkv[0, :, 0], flash_attn.flash_attn_varlen_qkvpacked_func(qkv[0], at, 4, 0.0, 0.3, **given)),
        (q[0], flash_attn.flash_attn_qkvpacked_func(joined, softmax_scale=0.3, num_heads_q=4, **given)),
        (q[0], flash_attn.flash_attn_kvpacked_func(q, kv, 0.0, 0.3, **given)),
        (q[0], flash_attn.flash_attn_varlen_kvpacked_func(q[0], kv[0], at, at, 4, 4, 0.0, 0.3, **given)),
    ]:
        assert_rows(out.squeeze(0), lse.squeeze(0), reference(own, *kv[0].unbind(1), False, (1, 2), 0.3))
        assert not dropped.numel()
    with pytest.raises(xqajit.InputError, match="must have size 2"):
        flash_attn.flash_attn_kvpacked_func(q, qkv)


@pytest.mark.parametrize("options", [{}, {"causal": True, "attention_chunk": 4}, {"window_size": (3, 1)}])
@pytest.mark.parametrize("table", [None, ints([2, 0], [1, 5], [3, 3], [4, 4], [4, 4], [4, 4])])
def test_a_left_padded_cache(fa, options, table):
    """The last three sequences have a bad start, a bad length, and no tokens."""
    q, (k, v), caches = random(6, 2, 4, 16), random(2, 6, 1, 2, 16), random(2, 6, 32 if table is None else 16, 2, 16)
    pages = torch.arange(6)[:, None] if table is None else table
    held, pads = ints(31, 20, 6, 3, 32, -1), ints(3, 17, 6, 9, 5, 2)
    for row, pad in zip(pages[:3], pads, strict=False):
        caches[:, row[0], :pad] = torch.nan
    out, lse = fa.cached(q, *caches, k, v, cache_seqlens=held, cache_leftpad=pads, block_table=table, **options)
    for b in range(3):
        keys = [tokens_of(x, pages[b], held[b] + 1)[pads[b] :] for x in caches]
        assert keys[0][-1:].equal(k[b].double())
        assert_rows(out[b], lse[b], reference(q[b], *keys, **options))
    assert out[3:5].isnan().all() and not out[5].any()


@pytest.mark.parametrize("keys", ["packed", "paged", "rows"])
def test_unused_queries_are_zeros(fa, keys):
    q, (k, v), slopes = random(13, 4, 16), random(2, 4, 16, 2, 16), torch.rand(4, 4)
    at, used, lengths = ints(0, 6, 8, 10, 13), ints(1, 3, 0, 3), ints(9, 9, 9, 16)
    given = {"seqused_q": used, "seqused_k": lengths, "max_seqlen_q": 3, "alibi_slopes": slopes, "causal": True}
    if keys == "packed":
        out, lse = fa.varlen(q, k.flatten(0, 1), v.flatten(0, 1), at, ints(0, 16, 32, 48, 64), **given)
    else:
        out, lse = fa.varlen(q, k, v, at, page_table=ints([0], [1], [2], [3]) if keys == "paged" else None, **given)
    for b, rows in [(0, slice(0, 1)), (3, slice(10, 13))]:
        own = k[b, : lengths[b]], v[b, : lengths[b]]
        assert_rows(out[rows], lse[:, rows], reference(q[rows], *own, causal=True, alibi_slopes=slopes[b]))
    assert not out[1:6].any() and not out[8:10].any() and out[6:8].isnan().all()


@pytest.mark.parametrize("lengths", [None, ints(9, 5)])
def test_unused_queries_of_a_dense_batch(fa, lengths):
    q, (k, v), used = random(2, 3, 4, 16), random(2, 2, 16, 2, 16), ints(1, 3)
    given, room = {"seqused_q": used, "seqused_k": lengths, "causal": True}, torch.full_like(q, torch.nan)
    out, lse = fa.varlen(q, k, v, None, None, out=room, **given)
    for b, (count, length) in enumerate(zip(used, (16, 16) if lengths is None else lengths, strict=True)):
        assert_rows(out[b, :count], lse[b, :, :count], reference(q[b, :count], k[b, :length], v[b, :length], True))
    assert out is room and not out[0, 1:].any()
    assert fa.varlen(q, k, v, return_softmax_lse=False, **given).equal(out)
    with pytest.raises(xqajit.InputError, match="equally far apart"):
        fa.varlen(q, k, v, out=random(2, 4, 4, 16)[:, :3], **given)
    with pytest.raises(xqajit.InputError, match="1 rows, in k or in its table, for a batch of 2"):
        fa.varlen(q, k[:1], v[:1], **given)
    assert (
        not fa.varlen(q.flatten(0, 1), k, v, ints(0, 3, 7), None, 3, **given)[0][3:].nan_to_num(0).any()
    )  # a bad offset


@pytest.mark.parametrize(("size", "has_qv"), [(12, False), (8, True)])
def test_a_call_that_must_copy_keys_leaves_the_rest_of_the_pool(fa, size, has_qv):
    """No machine has the memory for a copy of this pool, whose pages overlap."""
    pages, table, lengths = 2**30, ints([2**30 - 1, 7], [5, -1], [2**30, 0]), ints(20, 16, 3)
    k, v = (random(1, 16, 2, width).expand(pages, -1, -1, -1) for width in (size, 16 if has_qv else size))
    q, qv = random(3, 2, 4, size), random(3, 2, 4, 16) if has_qv else None
    out, lse = fa.cached(q, k, v, qv=qv, page_table=table, cache_seqlens=lengths)
    for b in range(2):
        keys = (x[:2].flatten(0, 1)[: lengths[b]] for x in (k, v))
        assert_rows(out[b], lse[b], reference(q[b], *keys, qv=qv[b] if has_qv else None))
    assert out[2].isnan().all()


def test_flash_attention_3s_order_and_results(fa):
    q, (k, v), at, lengths = random(1, 3, 4, 16), random(2, 1, 3, 2, 16), ints(0, 3), ints(3)
    calls, wanted = flash_attn_interface, reference(q[0], k[0], v[0], True, (1, 0), 0.3)
    local, unset, engine = (0.3, True, *[None] * 4, (1, 0)), [None] * 4, {"engine": fa.engine}
    probs = {"return_attn_probs": True} | engine
    after_lengths = (*unset, None, None, lengths, *unset[1:], 0.3, True, (1, 0))  # rotary_seqlens, with no tables
    for out, lse in [
        calls.flash_attn_func(q, k, v, *local, **probs),
        calls.flash_attn_varlen_func(q[0], k[0], v[0], at, at, 3, 3, None, None, *local, **probs),
        calls.flash_attn_qkvpacked_func(torch.cat([q, k, v], 2), 0.3, True, *unset[1:], (1, 0), 0, 0, 0, 4, **probs),
        calls.flash_attn_with_kvcache(
            q, k, v, *unset, None, lengths, *after_lengths, return_softmax_lse=True, **engine
        ),
    ]:
        assert_rows(out.squeeze(0), lse.squeeze(0), wanted)
    with pytest.raises(xqajit.InputError, match="at most 17 positional"):
        calls.flash_attn_func(q, k, v, *[None] * 15)


def test_slopes_for_each_sequence_and_a_head_that_is_no_multiple_of_8(fa):
    q, (k, v), slopes = random(2, 3, 4, 12), random(2, 2, 9, 2, 12), torch.rand(2, 4)
    out, lse = fa.dense(q, k, v, alibi_slopes=slopes)
    for b in range(2):
        assert_rows(out[b], lse[b], reference(q[b], k[b], v[b], alibi_slopes=slopes[b]))


def test_every_way_to_give_the_keys_lengths(fa):
    q, (k, v), at, table = random(5, 4, 16), random(2, 4, 16, 2, 16), ints(0, 2, 5), ints([3, 1], [0, 2])
    calls = [
        ((k, v), {"cu_seqlens_k": ints(0, 20, 25), "block_table": table}, table, (20, 5)),
        ((k, v), {"seqused_k": ints(20, 5), "page_table": table}, table, (20, 5)),
        ((k[:2], v[:2]), {"seqused_k": ints(9, 5)}, ints([0], [1]), (9, 5)),
        (
            (k.flatten(0, 1), v.flatten(0, 1)),
            {"cu_seqlens_k": ints(0, 32, 64), "seqused_k": ints(20, 5)},
            ints([0, 1], [2, 3]),
            (20, 5),
        ),
    ]
    for caches, given, pages, lengths in calls:
        out, lse = fa.varlen(q, *caches, at, max_seqlen_q=3, max_seqlen_k=20, **given)
        for rows, own, length in zip(spans(at), pages, lengths, strict=True):
            assert_rows(out[rows], lse[:, rows], reference(q[rows], *(tokens_of(x, own, length) for x in (k, v))))


@pytest.mark.parametrize(("dtype", "kv_dtype"), [(torch.float16, torch.float16), (torch.float16, FP8), (FP8, FP8)])
def test_a_servers_call_is_one_launch(fa, dtype, kv_dtype):
    q, at, table, lengths = random(4, 4, 16), ints(0, 1, 4), ints([3, 1], [0, 2]), ints(20, 5)
    k, v = random(4, 2, 16, 32).to(kv_dtype).transpose(1, 2).split(16, -1)
    out, sinks, descale = torch.empty_like(q), random(4), torch.tensor(0.5).expand(2, 2)
    given = {"q_descale": descale, "k_descale": descale, "v_descale": descale, "s_aux": sinks, "out": out}
    given |= {"fa_version": 3, "num_splits": 0, "scheduler_metadata": None, "cp_world_size": 1, "mask_mod": None}
    given |= {"max_seqlen_q": 3, "max_seqlen_k": 20, "causal": True, "window_size": None, "softcap": 0}
    q = q.to(dtype)
    with fa.engine.emulator.profile() as ours, TorchKernels() as others:
        result, lse = fa.varlen(q, k, v, at, seqused_k=lengths, block_table=table, **given)
    assert result is out and ours.launches == 1 and not others
    real_q = q.double() * (0.5 if dtype == FP8 else 1)
    for rows, pages, length in zip(spans(at), table, lengths, strict=True):
        real = (tokens_of(x, pages, length) * (0.5 if kv_dtype == FP8 else 1) for x in (k, v))
        assert_rows(out[rows], lse[:, rows], reference(real_q[rows], *real, causal=True, s_aux=sinks))


@pytest.mark.slow
def test_fp8_queries_and_new_tokens_with_a_descale_for_each_sequence_and_head(fa):
    q, (k, v), caches = random(2, 1, 4, 16).to(FP8), random(2, 2, 1, 2, 16).to(FP8), random(2, 2, 16, 2, 16).to(FP8)
    scales, held, table = torch.rand(3, 2, 2) + 0.5, ints(7, 15), ints([1], [0])
    descales = dict(zip(("q_descale", "k_descale", "v_descale"), scales, strict=True))
    out, lse = fa.cached(q, *caches, k, v, cache_seqlens=held, page_table=table, **descales)
    assert out.dtype == torch.bfloat16
    for b in range(2):
        stored = [tokens_of(x, table[b], held[b] + 1) for x in caches]
        assert stored[0][-1].equal(k[b, 0].double()) and stored[1][-1].equal(v[b, 0].double())
        real_q = q[b].double() * scales[0, b].repeat_interleave(2)[:, None]
        real = (x * scale[:, None] for x, scale in zip(stored, scales[1:, b], strict=True))
        assert_rows(out[b], lse[b], reference(real_q, *real), tolerance=1e-2)


@pytest.mark.parametrize("held", [None, 0, 11])
@pytest.mark.parametrize("rows", [None, (2, 0)])
@pytest.mark.parametrize("table", [None, ([2], [0], [1])])
def test_the_lengths_and_rows_of_a_cache(fa, held, rows, table):
    q, (k, v) = random(2, 2, 4, 16), random(2, 3, 16, 2, 16)
    given = {"cache_batch_idx": rows and ints(*rows), "block_table": table and ints(*table[: 3 if rows else 2])}
    out, lse = fa.cached(q, k, v, cache_seqlens=held, causal=True, **given)
    for b, row in enumerate(rows or (0, 1)):
        page = table[row][0] if table else row
        assert_rows(out[b], lse[b], reference(q[b], k[page, :held], v[page, :held], causal=True))


@pytest.mark.slow
@pytest.mark.parametrize("paged", [False, True])
def test_rows_and_pages_of_any_size_are_read_in_place(fa, paged):
    q, (k, v) = random(3, 1, 4, 16), random(3, 2, 2, 27, 16).permute(1, 0, 3, 2, 4)[:, :, :24]
    pages, lengths = (ints([2, 0], [1, 9], [3, 0]), ints(45, 9, 5)) if paged else (ints([2], [1], [3]), ints(24, 9, 5))
    given = {"page_table": pages} if paged else {"cache_batch_idx": pages[:, 0]}
    out, lse = fa.cached(q, k, v, cache_seqlens=lengths, **given)
    for b in range(2):
        assert_rows(out[b], lse[b], reference(q[b], *(tokens_of(x, pages[b] % 3, lengths[b]) for x in (k, v))))
    assert out[2].isnan().all()  # there is no row 3


ANGLES = torch.arange(32.0)[:, None] * torch.tensor([1.0, 0.4, 0.1, 0.02])
TABLES = {"rotary_cos": ANGLES.cos(), "rotary_sin": ANGLES.sin()}


def rotated(x, positions, interleaved):
    pairs = torch.arange(8).view(4, 2) if interleaved else torch.arange(8).view(2, 4).T
    x = x.double()
    turned = torch.view_as_complex(x[..., pairs].contiguous()) * (1j * ANGLES[positions, None].double()).exp()
    x[..., pairs] = torch.view_as_real(turned)
    return x


@pytest.mark.parametrize("new", [3, 5])  # as many as the queries, or not
@pytest.mark.parametrize(
    ("options", "advancing", "interleaved"),
    [({"causal": True}, True, True), ({"window_size": (6, -1)}, True, False), ({}, False, False)],
)
def test_appending_with_rotary_tables(fa, new, options, advancing, interleaved):
    q, (k, v), caches, held = random(2, 3, 4, 16), random(2, 2, new, 2, 16), random(2, 2, 20, 2, 16), ints(15, 0)
    expected = caches.double()
    out, lse = fa.cached(q, *caches, k, v, **TABLES, cache_seqlens=held, rotary_interleaved=interleaved, **options)
    for b, start in enumerate(held.tolist()):
        expected[0, b, start : start + new] = rotated(k[b], start + torch.arange(new), interleaved)
        expected[1, b, start : start + new] = v[b]
        turned = rotated(q[b], start + torch.arange(3) * advancing, interleaved)
        assert_rows(out[b], lse[b], reference(turned, *expected[:, b, : start + new], **options))
    torch.testing.assert_close(caches.double(), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("given", "torch_kernels"),
    [
        ({"causal": True}, 1),
        ({}, 1),
        ({"rotary_seqlens": ints(4, 31)}, 1),
        ({"cu_seqlens_q": (AT := ints(0, 1, 2)), "cu_seqlens_k_new": AT, "max_seqlen_q": 1, "causal": True}, 2),
        pytest.param({"cache_batch_idx": ints(1, 0)}, None, marks=pytest.mark.slow),
    ],
)
def test_one_launch_rotates_stores_and_attends(fa, given, torch_kernels):
    q, (k, v), caches, held = random(2, 1, 4, 16), random(2, 2, 1, 2, 16), random(2, 2, 20, 2, 16), ints(15, 0)
    own_q, own_k, own_v = (x.squeeze(1) if "cu_seqlens_q" in given else x for x in (q, k, v))
    with fa.engine.emulator.profile() as ours, TorchKernels() as others:
        out, lse = fa.cached(own_q, *caches, own_k, own_v, **TABLES, cache_seqlens=held, **given)
    assert ours.launches == 1 and torch_kernels in (None, len(others))
    lse = lse.T[..., None] if "cu_seqlens_q" in given else lse
    for b, row in enumerate(given.get("cache_batch_idx", range(2))):
        at, stored = given.get("rotary_seqlens", held)[b : b + 1], caches[:, row, : held[b] + 1]
        torch.testing.assert_close(stored[0, -1:].double(), rotated(k[b], at, True), atol=2e-3, rtol=1e-3)
        assert_rows(out.view(q.shape)[b], lse[b], reference(rotated(q[b], at, True), *stored))


def test_appending_packed_tokens_across_pages(fa):
    at, new_at, held, starts = ints(0, 1, 1, 4), ints(0, 4, 5, 7), ints(14, 3, 1), ints(2, 9, 20)
    q, (k, v), caches, table = (
        random(4, 4, 16),
        random(2, 8, 2, 16),
        random(2, 4, 16, 2, 16),
        ints([3, 0], [1, 1], [2, 2]),
    )
    expected = caches.double()
    given = {"cu_seqlens_q": at, "cu_seqlens_k_new": new_at, "max_seqlen_q": 3, "rotary_seqlens": starts}
    out, lse = fa.cached(q, *caches, k, v, **TABLES, cache_seqlens=held, page_table=table, causal=True, **given)
    for b, (rows, new) in enumerate(zip(spans(at), spans(new_at), strict=True)):
        steps = torch.arange(len(k[new]))
        slots = table[b, (held[b] + steps) // 16], (held[b] + steps) % 16
        expected[0][slots], expected[1][slots] = rotated(k[new], starts[b] + steps, True), v[new].double()
        turned = rotated(q[rows], starts[b] + torch.arange(len(q[rows])), True)
        keys = (tokens_of(x, table[b], held[b] + len(steps)) for x in expected)
        assert_rows(out[rows], lse[:, rows], reference(turned, *keys, causal=True))
    torch.testing.assert_close(caches.double(), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("seed", quick_only([0], range(40)))
def test_random_calls_on_a_cache(fa, seed):
    """It draws the arguments that FlashAttention's own tests combine."""
    dice = Dice(seed)
    size, most, page = dice.pick([16, 16, 12]), dice.pick([1, 3]), dice.pick([None, 1, 16])
    options = dice.pick(MASKS[:9])
    is_ragged, held = dice.chance(0.4), ints(*(dice.between(0, 28) for _ in range(3)))
    counts = [dice.between(1, most) if is_ragged else most for _ in range(3)]
    added = counts if dice.chance(0.6) else [dice.between(1, most) for _ in range(3)] if is_ragged else [2] * 3
    at, new_at = (ints(0, *accumulate(each)) for each in (counts, added))
    q, (k, v) = random(sum(counts), 4, size), random(2, sum(added), 2, size)
    rows, pads, starts = torch.arange(3), ints(0, 0, 0), held
    pages = torch.randperm(5 * 32 // page).int().view(5, -1) if page else torch.arange(5)[:, None]
    caches = random(2, pages.numel(), page or 32, 2, size)
    given = {"cache_seqlens": held, "rotary_interleaved": dice.chance(0.5)}
    if is_ragged:
        given |= {"cu_seqlens_q": at, "cu_seqlens_k_new": at if added is counts else new_at, "max_seqlen_q": most}
    if dice.chance(0.4):
        given["cache_batch_idx"] = rows = torch.randperm(5).int()[:3]
    if page:
        given["page_table"] = pages if "cache_batch_idx" in given else pages[:3]
    if dice.chance(0.4):
        given["cache_leftpad"] = pads = (held * torch.rand(3)).int()
    if rotates := dice.chance(0.6):
        given |= TABLES
    if dice.chance(0.3):
        given["rotary_seqlens"] = starts = held // 2
    expected = caches.double()
    own_q, own_k, own_v = (x if is_ragged else x.unflatten(0, (3, -1)) for x in (q, k, v))
    out, lse = fa.cached(own_q, *caches, own_k, own_v, **given, **options)
    out, lse = (out, lse) if is_ragged else (out.flatten(0, 1), lse.transpose(0, 1).flatten(1))

    def turned(x, start, advancing=True):
        return rotated(x, start + torch.arange(len(x)) * advancing, given["rotary_interleaved"]) if rotates else x

    for b, (own, new) in enumerate(zip(spans(at), spans(new_at), strict=True)):
        tokens = held[b] + torch.arange(added[b])
        slots = pages[rows[b], tokens // (page or 32)], tokens % (page or 32)
        expected[0][slots], expected[1][slots] = turned(k[new], starts[b]).double(), v[new].double()
        keys = (tokens_of(x, pages[rows[b]], held[b] + added[b])[pads[b] :] for x in expected)
        assert_rows(out[own], lse[:, own], reference(turned(q[own], starts[b], bool(options)), *keys, **options), 5e-3)
    torch.testing.assert_close(caches.double(), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("held", [(3, 20), (20, 20)])
def test_a_token_that_does_not_fit_is_not_stored_at_any_head_size(fa, held):
    q, (k, v), caches = random(2, 1, 4, 12), random(2, 2, 1, 2, 12), random(2, 2, 20, 2, 12)
    expected = caches.clone()
    expected[:, 0, held[0] : held[0] + 1] = torch.stack([k[0], v[0]])[:, : 20 - held[0]]
    assert fa.cached(q, *caches, k, v, cache_seqlens=ints(*held))[0][1].isnan().all() and caches.equal(expected)


@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_combining_splits(fa, dtype):
    outs, lses = torch.randn(3, 1, 4, 2, 16).transpose(2, 3), torch.randn(3, 1, 4, 2).mT
    lses[1:, :, 0] = -torch.inf
    out, lse = flash_attn.flash_attn_combine(outs, lses, out_dtype=dtype, engine=fa.engine)
    assert out.dtype == (dtype or torch.float32)
    assert_rows(out, lse, ((lses.double().softmax(0)[..., None] * outs).sum(0), lses.double().logsumexp(0)))


@pytest.mark.parametrize("padding", [0, -1, 99])
def test_sequences_before_a_bad_offset_are_appended_and_rotated(fa, padding):
    (q, k, v), before, held = random(3, 4, 2, 16), random(2, 7, 20, 2, 16), ints(3, 5, *[0] * 5)

    def step(offsets):
        caches, given = before.clone(), {"cu_seqlens_q": offsets, "cu_seqlens_k_new": offsets, "max_seqlen_q": 2}
        return fa.cached(q, *caches, k, v, **TABLES, cache_seqlens=held, causal=True, **given)[0], caches

    (expected, stored), (out, caches) = step(ints(0, 2, 4, *[4] * 5)), step(ints(0, 2, 4, *[padding] * 5))
    assert out.equal(expected) and caches.equal(stored) and caches[1, 1, 5:7].equal(v[2:])


@pytest.mark.parametrize("rows", [None, ints(0, 1)])  # the attention kernel appends, or `append_kv` does
def test_a_length_of_zero_with_the_new_token_is_padding(fa, rows):
    q, (k, v), caches = random(2, 1, 4, 16), random(2, 2, 1, 2, 16), random(2, 2, 20, 2, 16)
    out, lse = fa.cached(q, *caches, k, v, cache_seqlens=ints(3, -1), cache_batch_idx=rows)
    assert out[0].isfinite().all() and not out[1].any() and lse[1].isneginf().all()


def test_an_idle_rank_with_padded_rows_stores_nothing(fa):
    (q, k, v), caches = random(3, 4, 2, 16), torch.zeros(2, 1, 20, 2, 16).half()
    given = {"cu_seqlens_q": ints(0), "cu_seqlens_k_new": ints(0), "max_seqlen_q": 0, "cache_seqlens": ints()}
    assert not fa.cached(q, *caches, k, v, **TABLES, **given)[0].any() and not caches.any()


@pytest.mark.parametrize("new", [1, 3])
@pytest.mark.parametrize(("held", "positions"), [(20, 32), (-2, 32), (9, 8)])
def test_a_token_outside_the_cache_or_the_tables_spoils_only_its_sequence(fa, new, held, positions):
    q, (k, v), caches = random(2, 1, 4, 16), random(2, 2, new, 2, 16), random(2, 2, 20, 2, 16)
    before, tables = caches.clone(), {name: x[:positions] for name, x in TABLES.items()}
    out, _ = fa.cached(q, *caches, k, v, **tables, cache_seqlens=ints(held, 5))
    assert out[0].isnan().all() and out[1].isfinite().all() and caches[:, 1, :5].equal(before[:, 1, :5])


@pytest.mark.parametrize("side_by_side", [True, False])
def test_qv(fa, side_by_side):
    q, qv, (v, k) = random(2, 2, 4, 8), random(2, 2, 4, 16), random(2, 9, 2, 24).split([16, 8], -1)
    k = k if side_by_side else k.clone()
    for given, scale in [({"qv": qv}, 24**-0.5), ({"q_v": qv}, 8**-0.5)]:
        out, lse = fa.dense(q, k, v, window_size=(4, 0), **given)
        for b in range(2):
            assert_rows(out[b], lse[b], reference(q[b], k[b], v[b], False, (4, 0), scale, qv[b]))


@pytest.mark.slow
def test_qv_on_a_latent_cache_is_one_call_of_mla(fa):
    q, qv, (v, k) = random(4, 2, 64), random(4, 2, 512), random(3, 16, 1, 576).split([512, 64], -1)
    at, table, lengths = ints(0, 1, 4), ints([2, 0], [1, 1]), ints(20, 5)
    given = {"cu_seqlens_q": at, "max_seqlen_q": 3, "page_table": table, "cache_seqlens": lengths}
    with TorchKernels() as others:
        out, lse = fa.cached(q, k, v, qv=qv, causal=True, **given)
    assert not others
    for rows, pages, length in zip(spans(at), table, lengths, strict=True):
        keys = (tokens_of(x, pages, length) for x in (k, v))
        assert_rows(out[rows], lse[:, rows], reference(q[rows], *keys, causal=True, qv=qv[rows]))
    local = {"window_size": (6, 1), "attention_chunk": 15, "softcap": 1.0}
    out, lse = fa.cached(q, k, v, qv=qv, **local, **given)
    for rows, pages, length in zip(spans(at), table, lengths, strict=True):
        keys = (tokens_of(x, pages, length) for x in (k, v))
        assert_rows(out[rows], lse[:, rows], reference(q[rows], *keys, qv=qv[rows], **local))
    with pytest.raises(xqajit.InputError, match="s_aux cannot go with qv"):
        fa.cached(q, k, v, qv=qv, s_aux=torch.zeros(2), **given)


@pytest.mark.slow
@pytest.mark.parametrize("causal", [False, True])
def test_wide_qv_without_a_table(fa, causal):
    q, qv, k, v = random(2, 3, 4, 64), random(2, 3, 4, 512), random(2, 7, 2, 64), random(2, 7, 2, 512)
    out, lse = fa.dense(q, k, v, qv=qv, causal=causal)
    for b in range(2):
        assert_rows(out[b], lse[b], reference(q[b], k[b], v[b], causal, qv=qv[b]))
    (q, qv, k, v), at, keys_at = (x.flatten(0, 1) for x in (q, qv, k, v)), ints(0, 2, 6), ints(0, 12, 14)
    out, lse = fa.varlen(q, k, v, at, keys_at, 4, 12, qv=qv, causal=causal)
    for rows, keys in zip(spans(at), spans(keys_at), strict=True):
        assert_rows(out[rows], lse[:, rows], reference(q[rows], k[keys], v[keys], causal, qv=qv[rows]))


def test_the_positional_order_is_that_of_flash_attention_2():
    options = "dropout_p softmax_scale causal window_size softcap alibi_slopes deterministic return_attn_probs"
    orders = {
        "flash_attn_func": f"q k v {options}",
        "flash_attn_varlen_func": f"q k v cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k {options} block_table",
        "flash_attn_with_kvcache": "q k_cache v_cache k v rotary_cos rotary_sin cache_seqlens cache_batch_idx "
        "cache_leftpad block_table softmax_scale causal window_size softcap rotary_interleaved alibi_slopes "
        "num_splits return_softmax_lse",
    }
    for name, order in orders.items():
        assert inspect.getfullargspec(getattr(flash_attn, name)).args == order.split()


NEW = {"k": random(2, 1, 2, 16), "v": random(2, 1, 2, 16)}


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        ("dense", {"dropout_p": 0.1}, "dropout_p"),
        ("dense", {"window_size": ints(1, 1).to("meta")}, "window_size is on meta"),
        ("dense", {"sinks": torch.zeros(4), "s_aux": torch.zeros(4)}, "s_aux and sinks are names of one"),
        ("dense", {"only_qv": True}, "only_qv has no meaning without qv"),
        ("dense", {"score_mod": print}, "score_mod is not supported"),
        ("dense", {"s_aux": torch.zeros(4, requires_grad=True)}, "s_aux requires gradients"),
        ("dense", {"window_size": 4}, "window_size"),
        ("dense", {"softcap": -1.0}, "softcap"),
        ("dense", {"cp_world_size": 2}, "cp_world_size"),
        ("dense", {"window": 4}, "no argument 'window'"),
        ("dense", {"out": torch.empty(2, 1, 4, 16)}, "out is"),
        ("cached", {"cache_leftpad": ints(0)}, "cache_leftpad is"),
        ("cached", {"cache_seqlens": 17}, "cache_seqlens=17"),
        ("cached", {"cache_seqlens": torch.tensor([1, 2])}, "cache_seqlens is torch.int64"),
        ("cached", TABLES, "rotary_cos has no meaning without k"),
        ("cached", NEW, "cache_seqlens"),
        ("cached", NEW | {"cache_seqlens": 1, "rotary_cos": ANGLES}, "rotary_sin"),
        ("cached", {"block_table": ints([0], [1]), "page_table": ints([0], [1])}, "two names"),
        ("cached", NEW | {"cache_seqlens": 1, "v": NEW["v"].float()}, "v is torch.float32"),
        ("cached", NEW | {"cache_seqlens": ints(1, 1).to("meta")}, "cache_seqlens is on meta"),
        ("cached", NEW | {"cache_seqlens": 0, "block_table": ints([], [])}, "room for no token"),
        ("cached", {"cache_batch_idx": ints(0, 1), "block_table": ints([0])[:0]}, "block_table has no rows"),
    ],
)
def test_refusals(fa, call, options, message):
    with pytest.raises(xqajit.InputError, match=message):
        getattr(fa, call)(random(2, 1, 4, 16), *random(2, 2, 16, 2, 16), **options)


def test_one_split_gives_a_token_the_same_bits_in_any_batch_and_chunk(emulated):
    """The deterministic modes of vLLM and SGLang rely on it."""
    torch.manual_seed(0)
    q, (k, v), lens = random(2, 2, 4, 16), random(2, 2, 1200, 2, 16), ints(1200, 700)
    cached = partial(flash_attn.flash_attn_with_kvcache, causal=True, num_splits=1, engine=emulated(sm_count=8))
    batch = cached(q, k, v, cache_seqlens=lens)
    assert batch[:1, :1].equal(cached(q[:1, :1], k[:1], v[:1], cache_seqlens=lens[:1] - 1))
    packed = flash_attn.flash_attn_varlen_func(
        q[1],
        k[1:],
        v[1:],
        ints(0, 2),
        None,
        2,
        seqused_k=lens[1:],
        causal=True,
        num_splits=1,
        engine=emulated(sm_count=3),
    )
    assert batch[1].equal(packed)


@pytest.mark.parametrize("rotates", [False, True])
def test_uint8_is_e4m3_in_every_argument(fa, rotates):
    q, new, caches = random(1, 2, 4, 16).to(FP8), random(2, 1, 2, 2, 16).to(FP8), random(2, 1, 32, 2, 16).to(FP8)
    angles, as_bytes = torch.rand(32, 8), caches.clone().view(torch.uint8)
    options = {"cache_seqlens": ints(7)} | ({"rotary_cos": angles.cos(), "rotary_sin": angles.sin()} if rotates else {})
    expected, _ = fa.cached(q, *caches, *new, **options)
    assert fa.cached(q.view(torch.uint8), *as_bytes, *new.view(torch.uint8), **options)[0].equal(expected)
    assert as_bytes.equal(caches.view(torch.uint8))
    assert rotates or as_bytes[:, :, 7:9].equal(new.view(torch.uint8))
    assert fa.dense(q.view(torch.uint8), *as_bytes)[0].equal(fa.dense(q, *caches)[0])


@pytest.mark.parametrize("new_tokens", [2, 3], ids=["stored by attention", "stored before it"])
@pytest.mark.parametrize(
    "options",
    [
        {"softcap": -1.0},
        {"softmax_scale": float("nan")},
        {"alibi_slopes": torch.zeros(3)},
        {"s_aux": torch.zeros(5)},
        {"out": torch.zeros(1)},
        {"out": torch.zeros(1, 1, 4, 16).half().expand(1, 2, 4, 16)},
        {"qv": torch.zeros(1)},
        {"num_splits": "one"},
        {"engine": "default"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_refused_call_stores_nothing(fa, options, new_tokens):
    caches = torch.zeros(2, 1, 32, 2, 16).half()
    with pytest.raises(xqajit.InputError):
        fa.cached(random(1, 2, 4, 16), *caches, *random(2, 1, new_tokens, 2, 16), cache_seqlens=ints(7), **options)
    assert not caches.any()


def test_a_call_whose_attention_kernel_is_missing_stores_nothing(fa, tmp_path):
    xqajit.Engine(tmp_path).compile(xqajit.AppendSpec(16, "float16"), "sm_90a")
    engine, caches = xqajit.Engine(tmp_path, allow_compile=False), torch.zeros(2, 1, 32, 2, 16).half()
    with pytest.raises(xqajit.CacheMiss, match="decode"):
        fa.cached(random(1, 2, 4, 16), *caches, *random(2, 1, 3, 2, 16), cache_seqlens=ints(7), engine=engine)
    assert not caches.any()


def test_what_torch_would_convert_or_write_is_checked_first(fa):
    q, k, v = random(3, 1, 2, 2, 16).to(FP8)
    with pytest.raises(xqajit.InputError, match="q_descale"):
        fa.dense(q, k, v, q_descale=torch.ones(1, 2, dtype=torch.uint8), k_descale=torch.ones(1, 2))
    with pytest.raises(xqajit.InputError, match="out is broadcast"):
        fa.dense(*random(3, 1, 2, 2, 12), out=random(12).expand(1, 2, 2, 12))
    (q, k), (qv, v) = random(2, 1, 1, 2, 64), random(2, 1, 1, 2, 512)
    with pytest.raises(xqajit.InputError, match="out is broadcast"):
        fa.dense(q, k, v, qv=qv, out=random(512).expand(1, 1, 2, 512))


@pytest.mark.parametrize("name", ["dropout_p", "causal", "return_attn_probs"])
@pytest.mark.parametrize("value", [torch.ones(2), "False"])
def test_a_tensor_or_a_word_is_no_flag(fa, name, value):
    with pytest.raises(xqajit.InputError, match=name):
        fa.dense(*random(3, 1, 2, 2, 16), **{name: value})
