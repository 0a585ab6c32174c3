"""A ragged batch's requests run in the row tile that suits them, and one spec stands for all those kernels."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import xqajit
from tests.attention.listing import Lister
from tests.attention.running import check, decode, profiled, sample, small
from tests.marks import slow
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of
from xqajit.ops.attention.spec import MOST_QUERIES
from xqajit.ops.attention.tiers import companions, tiers_of
from xqajit.ops.cases import relative_error
from xqajit.ops.decode.cases import build as build_decode
from xqajit.ops.mla.cases import build as build_mla

WIDE = small(max_q_len=40)
LARGE = {"head_size": 128, "num_q_heads": 4, "num_kv_heads": 1}
MIXED = [300, 50, 0, 70, 9, 200], [1, 40, 1, 8, 0, 4]


@pytest.mark.parametrize("arch", [80, 90, 120])
@pytest.mark.parametrize("group", [1, 3, 4, 7, 8, 16, 17, 40, 128])
def test_tiers_serve_every_count_once(arch, group):
    for most in (1, 2, 5, 16, 17, 33, MOST_QUERIES):
        for spec in xqajit.DecodeSpec(128, group, 1, max_q_len=most), xqajit.MlaSpec(group, max_q_len=most):
            tiers = tiers_of(spec, Arch(arch), most)
            assert [tier.counts[0] - 1 for tier in tiers] + [most] == [0] + [tier.counts[1] for tier in tiers]
            assert len(tiers) <= 3 and {tier.spec for tier in tiers} <= {spec, *companions(spec, Arch(arch))}
            for tier in tiers:
                shape = tier.spec.shape()
                assert shape.any_row_count or tier.counts[-1] * group <= shape.row_tile


def test_a_mixed_batch_takes_three_launches(emulated):
    assert profiled(sample(WIDE, *MIXED), emulated()).launches == 3


@pytest.mark.parametrize(
    ("spec", "build"),
    [
        (WIDE, build_decode),
        (replace(WIDE, kv_dtype="fp8"), build_decode),
        (xqajit.MlaSpec(16, max_q_len=40), build_mla),
    ],
    ids=["float16", "fp8", "mla"],
)
def test_a_mixed_batch_on_a_gpu(mirrored, spec, build):
    assert len(tiers_of(spec, Arch.parse(mirrored.arch), 40)) > 1
    check(build(spec, "mixed", [*MIXED[0], 1500, 900], [*MIXED[1], 2, 33]), mirrored, op_of(spec).function)


def test_a_kernel_launches_its_narrower_ones(emulated):
    profile = profiled(sample(WIDE, *MIXED), emulated(), lambda engine, **given: engine.kernel(WIDE)(**given))
    assert profile.launches == 3


@pytest.mark.parametrize(
    ("count", "fields"),
    [(1, {}), slow(1, LARGE), slow(8, LARGE), slow(16, LARGE), slow(1, LARGE | {"kv_dtype": "fp8"})],
)
def test_a_prefill_costs_its_batchmates_little(emulated, count, fields):
    def cost(lens, counts):
        return profiled(sample(small(**fields), lens, counts), emulated(sm_count=1)).warp_instructions

    assert cost([1024, 64, 1024], [count, 64, count]) <= 1.25 * (cost([1024] * 2, [count] * 2) + cost([64], [64]))


def test_no_launch_is_made_for_counts_that_q_has_no_room_for(emulated):
    assert profiled(sample(small(), [90, 9], [1, 1], max_q_len=2048), emulated()).launches == 1


@pytest.mark.parametrize(("counts", "most"), [([8, 8, 8], 8), ([40, 40], 40), ([8, 1, 7], 8), ([8, 8, 0], 8)])
def test_requests_that_all_have_room_for_the_most_queries_take_one_launch(emulated, counts, most):
    """The last two are what a graph that was captured for equal counts may replay."""
    case = sample(WIDE, [90] * len(counts), counts)
    q, rows = case.arguments["q"], case.arguments["q_offsets"][-1]
    padded = np.resize(q, (len(counts) * most + 3 * (0 in counts), *q.shape[1:]))
    with (engine := emulated()).emulator.profile() as profile:
        out, _ = decode(case, engine, q=padded, out=np.full_like(padded, np.nan), max_q_len=most)
    assert profile.launches == 1 and not out[rows:].any()
    assert relative_error(out[:rows], check(case, engine)[0][:rows]) <= case.tolerance


@pytest.mark.parametrize(("spec", "counts"), [(WIDE, [1, 40]), slow(small(draft_mask=True), [20, 3, 20])])
def test_a_ragged_call_needs_no_bound(engine, spec, counts):
    case = sample(spec, [90] * len(counts), counts)
    assert case.error(decode(case, engine, max_q_len=None), case.arguments) <= case.tolerance


def test_only_a_ragged_call_builds_all_the_kernels_of_its_spec(tmp_path):
    spec, emulator = replace(WIDE, head_size=16, max_q_len=8), xqajit.Emulator("sm_80", sm_count=1)
    check(sample(spec, [20], 8), xqajit.Engine(tmp_path, emulator=emulator))
    assert len(list(tmp_path.rglob("*.xqk"))) == 1
    check(sample(spec, [20], [8]), xqajit.Engine(tmp_path, emulator=emulator))
    check(sample(spec, [20, 9], [8, 1]), xqajit.Engine(tmp_path, allow_compile=False, emulator=emulator))


def test_a_tuned_plan_leaves_the_narrower_kernels_to_the_planner():
    narrower = companions(replace(WIDE, family="wgmma", stages=2), Arch(90))
    assert set(companions(WIDE, Arch(90))) <= set(narrower) and not any(spec.stages for spec in narrower)


def test_a_forced_family_spends_no_tier_on_the_same_rows():
    assert [tier.counts[1] for tier in tiers_of(replace(WIDE, family="wgmma"), Arch(90), 40)] == [16, 40]


@pytest.mark.slow
def test_empty_slots_cost_no_rounds_of_listing():
    def ballots(lengths, counts):
        lister = Lister(4)
        with lister.profile() as profile:
            lister.list(lengths, counts, mla=True)
        return profile.opcodes["vote.sync.ballot.b32"]

    plain = ballots([700, 900], [1, 1]) + ballots([2000], [2000])
    assert ballots([700, 2000, 900, *[0] * 300], [1, 2000, 1, *[0] * 300]) < 1.3 * plain


def test_a_thread_that_outlives_the_main_one_gets_its_kernels():
    spec = "xqajit.DecodeSpec(64, 8, 2, 'float16', max_q_len=8)"
    work = f"lambda: (threading.main_thread().join(), print(xqajit.Engine().compile({spec}, 'sm_90a').stack_bytes))"
    program = f"import threading, xqajit; threading.Thread(target={work}).start()"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "0\n"
