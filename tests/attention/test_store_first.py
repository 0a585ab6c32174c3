"""A ragged call and a prefill store their new tokens in a launch of their own, before any sequence reads them."""

import re

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, decode, sample, small
from tests.marks import slow
from xqajit.jit.render import TEMPLATES
from xqajit.ops.attention.reference import attend, causal_visibility, hide
from xqajit.ops.cases import relative_error

APPENDING = small(fused_append=True)


@pytest.mark.parametrize(
    ("arch", "family", "lens", "counts"),
    [
        ("sm_90a", "auto", [17, 17, 20], [1, 17, 4]),
        ("sm_90a", "auto", [17, 16], [1, 1]),
        ("sm_90a", "auto", [33, 17], 17),
        slow("sm_90a", "wgmma", [17, 17, 20], [1, 17, 4]),
        slow("sm_100", "tcgen05", [17, 17, 20], [1, 17, 4]),
    ],
)
def test_every_sequence_sees_the_page_that_the_second_one_fills(emulated, arch, family, lens, counts):
    given = sample(APPENDING, lens, counts).arguments | {"family": family}
    table = given["page_table"]
    table[:, 0] = table[1, 0]
    out, _ = xqajit.decode_attention(**given, engine=emulated(arch))

    each = np.broadcast_to(counts, len(lens))
    ends = np.cumsum(each)
    q, out, k_new, v_new = (x.reshape(-1, *x.shape[-2:]) for x in (given["q"], out, given["k_new"], given["v_new"]))
    for row, length, count, end in zip(table, lens, each, ends, strict=True):
        k, v = (given[name][row].reshape(-1, 2, 64)[:length] for name in ("k_cache", "v_cache"))
        own = slice(end - count, end)
        assert np.array_equal(k[-count:], k_new[own]) and np.array_equal(v[-count:], v_new[own])
        want, _ = attend(q[own], k, v, 1 / 8, hide(causal_visibility(length, count)[0]))
        assert np.isfinite(want).all() and relative_error(out[own], want) < 2e-3


@pytest.mark.parametrize(
    "fields",
    [
        {"rope_style": "neox"},
        slow({"rope_style": "gptj", "kv_dtype": "nvfp4", "draft_mask": True}),
        slow({"rope_style": "neox", "kv_dtype": "fp8", "head_size": 72, "v_size": 136}),
    ],
)
def test_it_stores_the_bits_that_a_launch_with_attention_stores(engine, fields):
    fused, first = (sample(small(**fields), [20, 0, 35], 3) for _ in range(2))
    check(fused, engine)
    names = [name for name in ("q", "k_new", "v_new", "out", "draft_mask") if name in first.arguments]
    flat = {name: first.arguments[name].reshape(9, *first.arguments[name].shape[2:]) for name in names}
    decode(first, engine, **flat, q_offsets=np.int32([0, 3, 6, 9]), max_q_len=3)
    for name in fused.arguments.keys() & {"k_cache", "v_cache", "k_block_scales", "v_block_scales"}:
        assert fused.arguments[name].tobytes() == first.arguments[name].tobytes(), name


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [("q_offsets", 2, 1), ("q_offsets", 2, 99), ("seq_lens", 1, 1), ("seq_lens", 1, 999), ("page_table", (1, 0), -1)],
)
def test_bad_data_stores_nothing_for_its_sequence(engine, name, index, value):
    case = sample(APPENDING, [20, 9], [2, 2])
    pages = case.arguments["page_table"][:, :2].copy()
    before = case.arguments["k_cache"].copy()
    before[pages[0, 1], 2:4] = case.arguments["k_new"][:2]
    case.arguments[name][index] = value
    out, _ = decode(case, engine)
    assert np.isfinite(out[:2]).all() and np.isnan(out[2:4]).all()
    assert case.arguments["k_cache"].tobytes() == before.tobytes()


def test_a_decode_still_takes_one_launch(emulated, monkeypatch):
    engine, launches = emulated(), []
    launch = engine.emulator.launch
    monkeypatch.setattr(engine.emulator, "launch", lambda *given, **named: launches.append(launch(*given, **named)))
    check(sample(APPENDING, [20, 9]), engine)
    assert len(launches) == 1


@pytest.mark.parametrize(("arch", "family"), [("sm_90a", "wgmma"), slow("sm_100", "tcgen05")])
def test_a_warp_specialised_kernel_stores_first_and_ignores_the_new_token_s_beam_index(emulated, arch, family):
    case, engine = sample(small(fused_append=True, family=family), [20, 9]), emulated(arch)
    indices = np.zeros((2, 1, 32), np.int32)
    indices[0, 0, 19] = indices[1, 0, 8] = 7
    with engine.emulator.profile() as profile:
        result = decode(case, engine, beam_indices=indices)
    assert profile.launches == 2 and case.error(result, case.arguments) <= case.tolerance


def test_at_most_five_templates_test_whether_a_kernel_appends():
    asks = re.compile(r"\b(shape|tiling|spec)\.(appends?|fused_append|stores_first)\b")
    assert 0 < len([path.name for path in TEMPLATES.rglob("*.cu*") if asks.search(path.read_text())]) <= 5


def test_samples_of_one_prompt_may_all_bring_its_tokens(engine):
    q, k_new, v_new = (np.tile(x, (2, 1, 1)) for x in np.random.default_rng(0).standard_normal((3, 5, 2, 64)))
    q, k_new, v_new = (x.astype(np.float16) for x in (q.repeat(4, 1), k_new, v_new))
    step = {"page_table": np.int32([[0], [0]]), "q_offsets": np.int32([0, 5, 10]), "k_new": k_new, "v_new": v_new}
    out = xqajit.decode_attention(
        q, *np.zeros((2, 1, 16, 2, 64), np.float16), np.int32([5, 5]), **step, max_q_len=5, engine=engine
    )
    want, _ = attend(q[:5], k_new[:5], v_new[:5], 1 / 8, hide(causal_visibility(5, 5)[0]))
    assert relative_error(out, np.tile(want, (2, 1, 1))) < 2e-3


PACKED = small(fused_append=True, packed_keys=True, page_size=None)


def packed_step(size, beams=1, rope=None, appends=True):
    """Each sequence has 3 keys of its own."""
    rng, starts = np.random.default_rng(0), np.arange(size + 1, dtype=np.int32) * 3
    q, new = rng.standard_normal((size, 8, 64)).astype(np.float16), np.full((size, 2, 64), 7, np.float16)
    k, v = rng.standard_normal((2, 3 * size, 2, 64)).astype(np.float16)
    own = np.tile(np.arange(beams, dtype=np.int32)[:, None], (size // beams, 1, 3))
    step = {"q": q, "k_cache": k, "v_cache": v, "seq_lens": None, "kv_offsets": starts, "rope": rope}
    return step | ({"k_new": new, "v_new": new} if appends else {}) | ({"beam_indices": own} if beams > 1 else {})


@pytest.mark.parametrize("options", [{}, slow({"beams": 2}), slow({"rope": xqajit.Rope(64), "appends": False})])
def test_a_packed_batch_reads_as_much_for_each_sequence_at_any_size(emulated, options):
    engine, each = emulated(sm_count=1), []
    for size in 16, 96:
        with engine.emulator.profile() as profile:
            assert np.isfinite(xqajit.decode_attention(**packed_step(size, **options), engine=engine)).all()
        each.append(profile.global_bytes_read / size)
    assert each[1] < 1.05 * each[0]


def test_a_beam_that_starts_below_any_earlier_one_stores_nothing(engine):
    step = packed_step(8, beams=2)
    want = xqajit.decode_attention(**step, engine=engine).astype(np.float64)
    stored = step["k_cache"].tobytes()
    step["kv_offsets"][3:6], step["k_new"][2:6], want[2:6] = (0, 3, 3), 5, np.nan
    assert relative_error(xqajit.decode_attention(**step, engine=engine), want) == 0
    assert step["k_cache"].tobytes() == stored


@pytest.mark.slow
def test_packed_keys_may_overlap_where_a_call_only_rotates(engine):
    step = packed_step(4, rope=xqajit.Rope(64), appends=False)
    step["q"][2], step["kv_offsets"][:] = step["q"][0], (3, 6, 3, 6, 9)
    out = xqajit.decode_attention(**step, engine=engine)
    assert np.isnan(out[1]).all() and np.array_equal(out[2], out[0])


@pytest.mark.parametrize(("size", "count"), [(6, 1), (40, 1), (6, 16)])
def test_a_packed_start_below_any_earlier_one_stores_nothing(engine, size, count):
    case = sample(PACKED, [count + 2] * size, count)
    want = check(case, engine)[0].astype(np.float64)
    stored = case.arguments["k_cache"].tobytes()
    case.arguments["kv_offsets"][2:4], case.arguments["k_new"][1:4], want[1:4] = (0, count + 2), 7, np.nan
    assert relative_error(decode(case, engine)[0], want) < case.tolerance
    assert case.arguments["k_cache"].tobytes() == stored
