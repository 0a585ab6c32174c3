"""Attention with `prefixes` gives what the float64 reference gives without, and reads shared pages once."""

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, decode, profiled, sample, small
from tests.marks import quick_only, slow
from xqajit.ops.mla.cases import build as build_mla
from xqajit.ops.prefixes.reference import packed
from xqajit.ops.prefixes.samples import sharing_batch

SPEC = small(prefixes=True)
BY_POSITION = xqajit.Variant(
    lambda logit, b, _h, q, k: logit + b * (k - q) / 512, lambda b, h, q, k: (q - k) % 5 != b + 1
)


def group_count(case):
    return int((case.arguments["prefixes"][1 : len(case.arguments["seq_lens"]) + 1] > 0).sum())


def one_prompt(count=5, pages=30):
    case = sample(SPEC, [16 * pages + 20] * count)
    table = case.arguments["page_table"]
    table[:, :pages] = table[0, :pages]
    case.arguments["prefixes"] = packed([([*range(count)], 16 * pages)], [range(1)] * count)
    return case


@pytest.mark.parametrize("seed", quick_only([0, 1], range(8)))
def test_a_random_forest(emulated, seed):
    rng, engine = np.random.default_rng(seed), emulated(sm_count=[3, 16][seed % 2])
    count = 40 if seed == 7 else 9  # So many have more rows than one row tile.
    lens, counts = rng.integers(400, 700, count), rng.choice([0, 1, 1, 1, 2], count)
    lens[rng.integers(count)] = 0
    options = {"sinks": np.linspace(-1, 6, 8, dtype=np.float32), "softcap": 5.0} if seed % 2 else {}
    if seed % 3 == 0:
        options["alibi_slopes"] = rng.random((count, 8), np.float32) / 100
    case = sample(SPEC, lens.tolist(), counts.tolist(), seed=seed, **options)
    batch = {name: case.arguments[name] for name in ("seq_lens", "page_table", "q_offsets", "max_q_len")}
    case.arguments["prefixes"] = xqajit.find_prefixes(**batch, page_size=16, engine=engine)
    assert group_count(case)
    check(case, engine)


@pytest.mark.parametrize(
    ("arch", "fields", "counts"),
    [
        slow("sm_80", {"kv_dtype": "fp8", "rope_style": "neox", "draft_mask": True, "variant": BY_POSITION}, 4),
        slow("sm_90a", {"kv_dtype": "nvfp4", "out_dtype": "fp8", "fused_append": True, "page_size": 4}, 1),
        slow("sm_100", {"v_size": 40}, 16),
    ],
)
def test_other_formats_features_and_families(emulated, arch, fields, counts):
    case = sample(small(prefixes=True, **fields), [500, 0, 611, 570, 533], counts, seed=1)
    assert group_count(case)
    check(case, emulated(arch, sm_count=6))


@pytest.mark.slow
def test_mla_beside_drafts_and_padding(emulated):
    spec = xqajit.MlaSpec(16, 64, 32, prefixes=True, page_size=64)
    case = build_mla(spec, "forest", *sharing_batch(3, 64))
    assert group_count(case)
    check(case, emulated("sm_90a", sm_count=4), xqajit.mla_decode)


def test_a_prefix_is_read_once(emulated):
    engine, case = emulated(sm_count=2), one_prompt(count=8)
    token_bytes = 2 * 2 * 64 * 2
    assert profiled(case, engine).global_bytes_read < 1.3 * (480 + 8 * 20) * token_bytes


@pytest.mark.parametrize("row", [0, 3])  # The group reads the first row.
@pytest.mark.parametrize("change", ["a page", "a length", "padding"])
def test_a_change_since_the_search_costs_only_time(engine, row, change):
    case = one_prompt()
    if change == "a page":
        case.arguments["page_table"][row, 20] = case.arguments["page_table"][row, 3]
    else:
        case.arguments["seq_lens"][row] = 480 if change == "a length" else 0
    check(case, engine)


@pytest.mark.parametrize("seed", quick_only([0], range(6)))
def test_damaged_prefixes_cost_only_time(engine, seed):
    rng, case = np.random.default_rng(seed), one_prompt()
    sound = case.arguments["prefixes"]
    for _ in range(4):
        case.arguments["prefixes"] = damaged = sound.copy()
        damaged[rng.integers(31, size=3)] = rng.choice([-(2**31), -1, 0, 1, 2, 4, 5, 7, 333, 490, 512, 2**31 - 1], 3)
        check(case, engine)


def test_a_bad_shared_page_spoils_only_the_sequences_that_have_it(engine):
    case = one_prompt()
    sound, _ = decode(case, engine, out=None)
    case.arguments["page_table"][:3, 7] = -5
    out, _ = decode(case, engine)
    assert np.isnan(out[:3]).all()
    np.testing.assert_allclose(out[3:], sound[3:], atol=1e-3)


def test_sequences_after_a_bad_offset_are_lost_as_without_prefixes(engine):
    case, offsets = one_prompt(), np.int32([0, 1, 2, 1, 2, 3])
    batch = {"page_table": case.arguments["page_table"], "q_offsets": offsets, "max_q_len": 2}
    prefixes = xqajit.find_prefixes(case.arguments["seq_lens"], **batch, page_size=16, engine=engine)
    sound, _ = decode(case, engine, out=None)
    out, _ = decode(case, engine, **batch, prefixes=prefixes)
    assert np.isnan(out[2:]).all()
    np.testing.assert_allclose(out[:2], sound[:2], atol=1e-3)


@pytest.mark.parametrize("option", [{"window": 100}, {"chunk": 128}])
def test_a_call_that_cannot_gain_runs_as_without(emulated, option):
    engine, case = emulated(), one_prompt(count=2)
    with engine.emulator.profile() as profile:
        out, _ = decode(case, engine, out=None, **option)
    assert profile.launches == 1
    np.testing.assert_array_equal(out, decode(case, engine, prefixes=None, **option)[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch_invariant": True}, "prefixes cannot go with batch_invariant"),
        ({"page_table": None}, "prefixes has no meaning without page_table"),
        ({"beam_indices": np.zeros((1, 5, 500), np.int32)}, "prefixes cannot go with beam_indices"),
        ({"prefixes": np.zeros(37, np.int32)}, "prefixes has 37 entries; find_prefixes gives 181 for a batch of 5"),
    ],
)
def test_refusals_name_their_cause(engine, changes, message):
    with pytest.raises(xqajit.InputError, match=message):
        decode(one_prompt(), engine, **changes)
