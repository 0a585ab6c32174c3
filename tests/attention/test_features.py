"""What the features promise beyond a right result, which test_properties.py checks for their combinations."""

import numpy as np
import pytest
import torch

import xqajit
from tests.attention.running import check, decode, profiled, sample, skip_without, small
from tests.marks import slow
from xqajit.ops.attention.samples import locate
from xqajit.ops.cases import relative_error
from xqajit.ops.decode.reference import Reference

TOKEN_BYTES = 2 * 2 * 64 * 2  # K and V of small()


@pytest.mark.parametrize("family", ["mma", "wgmma"])
@pytest.mark.parametrize("option", [{"window": 100}, {"chunk": 1000}])
def test_only_live_tokens_are_read(emulated, family, option):
    case = sample(small(family=family), [4100], **option)
    case.arguments["page_table"][0, : 4000 // 16] = -1
    assert profiled(case, emulated()).global_bytes_read < 150 * TOKEN_BYTES


def test_a_draft_reads_kv_once(emulated):
    profile = profiled(sample(small(draft_mask=True), [2000], 4), emulated(sm_count=1))
    assert profile.global_bytes_read < 1.05 * 2000 * TOKEN_BYTES


@pytest.mark.slow
def test_a_draft_tree_of_256_tokens(engine):
    slopes = np.float32([0.01])
    spec = small(num_q_heads=1, num_kv_heads=1, draft_mask=True)
    check(sample(spec, [300], 256, window=50, chunk=48, alibi_slopes=slopes), engine)


def test_beams_read_the_prompt_once(emulated):
    case = sample(small(beam_width=3), [1020], prompt_lens=np.int32([1003]))
    assert profiled(case, emulated(sm_count=1)).global_bytes_read < 1.2 * 1020 * TOKEN_BYTES


def test_a_padding_beam_beside_live_ones(engine):
    case = sample(small(beam_width=3), [50], sinks=np.ones(8, np.float32))
    case.arguments["seq_lens"][2], case.arguments["q"][2] = 0, np.nan
    check(case, engine)


def test_an_empty_shard_keeps_its_sinks(engine):
    case = sample(small(), [40, 9], sinks=np.linspace(1, 5, 8, dtype=np.float32))
    empty = decode(case, engine, seq_lens=np.zeros(2, np.int32), out=None)
    rest = decode(case, engine, sinks=None, out=None)
    assert case.error(xqajit.merge_states(*zip(empty, rest, strict=True), engine=engine), case.arguments) < 2e-3


@pytest.mark.parametrize(("tokens", "offsets"), [(0, [0]), (0, [0, 0]), (3, [0]), (3, [0, 0, 0])])
def test_an_idle_rank(engine, tokens, offsets):
    q, cache, batch = np.ones((tokens, 8, 64), np.float16), np.ones((1, 16, 2, 64), np.float16), len(offsets) - 1
    ragged = {"q_offsets": np.int32(offsets), "max_q_len": 0, "page_table": np.zeros((batch, 1), np.int32)}
    out = xqajit.decode_attention(q, cache, cache, np.zeros(batch, np.int32), **ragged, out=q + 1, engine=engine)
    assert out.shape == q.shape and not out.any()


@pytest.mark.parametrize("family", ["mma", "wgmma"])
@pytest.mark.parametrize("scale", [0.0, 1e-44, 3.0, 1e4, 3e9, -1e7])
def test_logits_of_any_size(engine, family, scale):
    skip_without(family, engine)
    case = sample(small(family=family), [3, 700], scale=scale)
    for name in ("q", "k_cache"):  # whole numbers, whose products float32 sums exactly
        case.arguments[name][...] = np.round(16 * case.arguments[name]) / (1 if abs(scale) > 9 else 16)
    want = Reference(**case.arguments).results()[0]
    assert relative_error(decode(case, engine)[0], want) < case.tolerance


def test_a_large_constant_mask(engine):
    """Logits then lie 16 apart, and a weight of 2¹⁶ is infinite in float16."""
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 256, 64)).astype(np.float16)
    assert np.isfinite(xqajit.sdpa(q[:, :, :8], k, v, np.full(256, -1.2e8, np.float32), scale=0.5, engine=engine)).all()


def test_logits_that_creep_upwards(engine):
    case = sample(small(), [2000], alibi_slopes=np.float32([0.001, 0.01, 0.03, 0.08, 0.1, 0.3, 1, 3]))
    check(case, engine)


def test_rows_outside_the_offsets_are_zeroed(engine):
    case = sample(small(), [9, 30], [1, 1])
    case.arguments["q_offsets"] += 1
    assert not check(case, engine)[0][[0, 3]].any()


def test_without_causality_there_may_be_fewer_keys_than_queries(engine):
    check(sample(small(), [1, 0, 2], 3, causal=False), engine)


@pytest.mark.parametrize("kv_dtype", [None, slow("fp8")])
def test_fused_append_stores_the_bits_of_append_kv(engine, kv_dtype):
    case = sample(small(rope_style="neox", kv_dtype=kv_dtype), [300], 2, seed=1)
    given, positions = case.arguments, np.array([298, 299])
    caches = given["k_cache"].copy(), given["v_cache"].copy()
    pages, offsets = locate(given["page_table"], 16, 0, positions)
    options = {name: given.get(name) for name in ("k_scale", "v_scale", "rope")}
    new = given["k_new"][0], given["v_new"][0]
    xqajit.append_kv(*new, *caches, pages * 16 + offsets, positions=positions, **options, engine=engine)
    inputs = [given[name].tobytes() for name in ("q", "k_new", "v_new")]
    check(case, engine)
    assert [cache.tobytes() for cache in caches] == [given["k_cache"].tobytes(), given["v_cache"].tobytes()]
    assert inputs == [given[name].tobytes() for name in ("q", "k_new", "v_new")]


def test_rope_alone_rotates_the_queries_and_stores_nothing(engine):
    check(sample(small(), [70], rope=xqajit.Rope(64)), engine)


@pytest.mark.parametrize(("factor", "least", "most"), [(1.0, 0.5, 0.7), (4097.0, 1.0, 1.05)])
def test_skip_softmax_leaves_v_unread(emulated, factor, least, most):
    spec = small(num_q_heads=2, skip_softmax=True)
    plain = sample(spec, [4096]).arguments
    plain["k_cache"][locate(plain["page_table"], 16, 0, np.arange(0, 4096, 1024))] = 3 * plain["q"][0]
    case = sample(spec, [4096], skip_softmax=factor, k_cache=plain["k_cache"])
    assert least <= profiled(case, emulated(sm_count=1)).global_bytes_read / (4096 * TOKEN_BYTES) <= most


def test_fp8_output_saturates(engine):
    case = sample(small(out_dtype="fp8"), [3, 700], out_scale=np.float32([1 / 400]))
    assert np.abs(check(case, engine)[0].astype(np.float32)).max() == 448


def test_halves_merge_into_the_whole(engine):
    case = sample(small(), [128, 40], sinks=np.ones(8, np.float32))
    lens, table = case.arguments["seq_lens"], case.arguments["page_table"]
    first = decode(case, engine, seq_lens=np.minimum(lens, 64), out=None)
    rest = decode(case, engine, seq_lens=np.maximum(lens - 64, 0), page_table=table[:, 4:], sinks=None, out=None)
    assert case.error(xqajit.merge_states(*zip(first, rest, strict=True), engine=engine), case.arguments) < 2e-3


@pytest.mark.parametrize("count", [1, 32, 70])
def test_pack_mask(count):
    sees = np.random.default_rng(count).random((2, 3, count)) < 0.5
    padded = np.pad(sees, [(0, 0), (0, 0), (0, -count % 32)])
    want = np.packbits(padded, axis=-1, bitorder="little").view(np.uint32)
    np.testing.assert_array_equal(xqajit.pack_mask(sees), want, strict=True)
    np.testing.assert_array_equal(xqajit.pack_mask(torch.from_numpy(sees)).numpy().view(np.uint32), want)
