"""xqajit tune: on the GPU double with a fake clock, and its parts on the host."""

import json
import sys
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, sample, small
from tests.cli.program import run
from tests.marks import quick_only
from tests.recurrent.running import KDA, WKV, check_step
from tests.runtime.double.command import on_double
from xqajit.jit.arch import Arch
from xqajit.jit.batch import Built
from xqajit.jit.op import kernels_of
from xqajit.ops.recurrent.cases import Step
from xqajit.runtime import devices
from xqajit.tuning import batches, contest
from xqajit.tuning.batches import Batch, host_arguments, typical_batches
from xqajit.tuning.candidates import candidates, plan_of

HOPPER = Arch(90)
SMALL = ["--head-size", "64", "--num-q-heads", "8", "--num-kv-heads", "2", "--dtype", "fp16"]
SPECS = [
    small(),
    small(max_q_len=4, kv_dtype="fp8", out_dtype="fp8", rope_style="neox", page_size=None),
    small(max_q_len=4096, kv_dtype="e5m2"),
    small(max_q_len=3, draft_mask=True),
    small(beam_width=2),
    xqajit.MlaSpec(64, head_size=80, v_size=64, dtype="fp8"),
    xqajit.SdpaSpec(64, 8, 2, max_q_len=100, mask="boolean"),
    small(
        page_size=None,
        packed_keys=True,
        variant=xqajit.Variant(score=lambda score, b, h, q, k, bias, factor: score * factor + bias[k]),
        variant_args="float32[1] float",
    ),
    small(max_q_len=2, rope_style="neox", mrope=True),
    small(rope_style="gptj", rope_tables=True),
]


def tune(folder, fates, *words):
    command = [sys.executable, "-m", "tests.tuning.rigged", "tune", *words, "--output", folder / "tuned.toml", "--json"]
    return on_double(folder, *command, RIGGED=json.dumps(fates))


def manifest(folder, *specs):
    (folder / "selection.toml").write_text("\n\n".join(spec.manifest_entry() for spec in specs))
    return folder / "selection.toml"


def test_the_fastest_plan_is_written_and_then_served(tmp_path):
    done = tune(tmp_path, {"None": 3, "3": 2}, *SMALL, "--set=family=mma", "--plans=2")
    (row,), (entry,) = json.loads(done.stdout), xqajit.read_manifest(tmp_path / "tuned.toml")
    assert done.returncode == 0 and entry.stages == 3 and entry == small(**row["plan"])
    assert row["gain"] == pytest.approx(1.5) and row["batches"]["long"]["microseconds"] == pytest.approx(2000)
    assert "[1/1] decode" in done.stderr and "1.50× with family=mma stages=3" in done.stderr
    run("warm", tmp_path / "tuned.toml", "--arch", "sm_90a", "--cache-dir", tmp_path)
    emulator = xqajit.Emulator("sm_90a", sm_count=2)
    check(sample(small(), [90]), xqajit.Engine(tmp_path, [], False, emulator, tuned=tmp_path / "tuned.toml"))


@pytest.mark.slow
@pytest.mark.parametrize("spec", [KDA, WKV], ids=str)
def test_a_recurrence_is_tuned_and_then_served(tmp_path, spec):
    done = tune(tmp_path, {"None": 3, "2": 2}, manifest(tmp_path, spec), "--plans=3")
    (entry,) = xqajit.read_manifest(tmp_path / "tuned.toml")
    assert done.returncode == 0 and entry.stages == 2 and not json.loads(done.stdout)[0]["rejected"]
    run("warm", tmp_path / "tuned.toml", "--arch", "sm_90a", "--cache-dir", tmp_path)
    emulator = xqajit.Emulator("sm_90a", sm_count=2)
    check_step(xqajit.Engine(tmp_path, [], False, emulator, tuned=tmp_path / "tuned.toml"), spec, Step("", [70]))


@pytest.mark.slow
def test_a_plan_that_is_wrong_dies_or_hangs_costs_only_itself(tmp_path):
    spec = small(family="mma", head_size=32)
    first = [plan.stages for plan in islice(candidates(spec, HOPPER), 5)]
    fates = dict(zip(map(str, first), ["idles", "idles at scale", "dies", "hangs", 2], strict=True)) | {"None": 3}
    assert len(fates) == 6
    done = tune(tmp_path, fates, manifest(tmp_path, spec), "--plans=6", "--timeout=40")
    (row,) = json.loads(done.stdout)
    reasons = ["from float64", "not finite", "died", "no result within 40 s"]
    assert all(reason in other["failure"] for reason, other in zip(reasons, row["rejected"], strict=True))
    assert done.returncode == 0 and xqajit.read_manifest(tmp_path / "tuned.toml")[0].stages == first[-1]


@pytest.mark.slow
def test_an_interrupt_keeps_what_was_tuned_and_so_does_the_next_run(tmp_path):
    decode, dense, merge = small(family="mma"), xqajit.SdpaSpec(64, 8, 2, dtype="float16"), xqajit.MergeSpec()
    selection = manifest(tmp_path, decode, dense, merge)
    done = tune(tmp_path, {"None": 3, "3": 2, "sdpa": "interrupts"}, selection, "--plans=2")
    tuned, *rest = xqajit.read_manifest(tmp_path / "tuned.toml")
    assert done.returncode == 1 and "Aborted" in done.stderr and tuned.stages == 3 and rest == [dense, merge]
    done = tune(tmp_path, {"None": "idles"}, manifest(tmp_path, dense), "--plans=2")
    assert done.returncode == 1 and "FAILED" in done.stderr and json.loads(done.stdout)[0]["tried"] == 1
    assert xqajit.read_manifest(tmp_path / "tuned.toml") == [tuned, dense, merge]


@pytest.mark.slow
@pytest.mark.parametrize("spec", SPECS[1:], ids=str)
def test_every_kind_of_kernel_is_checked_and_timed_and_a_tie_keeps_the_planner(tmp_path, spec):
    done = tune(tmp_path, {"None": 3}, manifest(tmp_path, spec), "--plans=2")
    assert done.returncode == 0, done.stderr
    assert {(row["gain"], row["tried"], len(row["rejected"])) for row in json.loads(done.stdout)} == {(1, 2, 0)}
    assert xqajit.read_manifest(tmp_path / "tuned.toml") == kernels_of(spec, HOPPER)


@pytest.mark.parametrize("spec", quick_only([SPECS[0], SPECS[4], SPECS[6]], SPECS), ids=str)
def test_candidates_are_distinct_and_batches_keep_the_row_tile(spec):
    plans = [plan_of(other, HOPPER) for other in (spec, *candidates(spec, HOPPER))]
    assert len({str(plan) for plan in plans}) == len(plans) > 8
    assert {replace(spec, max_q_len=batch.queries).shape() for batch in typical_batches(spec)} == {spec.shape()}


def test_families_come_from_the_planner():
    def families(spec, arch):
        return {other.family for other in candidates(spec, arch)}

    assert families(small(), HOPPER) == {"mma", "wgmma"}
    assert families(small(), Arch(100)) == {"mma", "tcgen05"}
    assert families(small(), Arch(80)) == families(small(family="mma"), HOPPER) == {"mma"}


def test_a_plan_with_a_stack_frame_is_no_entrant(monkeypatch):
    def build_all(supply, kernels, jobs):
        return [Built(spec, arch, stack_bytes=8 * (spec.stages == 2)) for spec, arch in kernels]

    monkeypatch.setattr(contest, "build_all", build_all)
    entrants, failed = contest.Contest(HOPPER, 0, None, 1, 1).entrants(small(), 6)
    assert 2 in [spec.stages for spec in islice(candidates(small(), HOPPER), 5)]
    assert len(entrants) == 6 and not failed and 2 not in [spec.stages for spec in entrants]


def test_batches_do_not_fit_l2_and_their_repeats_share_no_page():
    l2_bytes = 2**21
    for batch in typical_batches(small()):
        arguments, turns = host_arguments(small(), batch, l2_bytes)
        used = np.arange(arguments["page_table"].shape[1]) * 16 < arguments["seq_lens"][:, None]
        pages = arguments["page_table"][used]
        assert len(set(pages)) == len(pages) and pages.max() < len(arguments["k_cache"])
        assert turns * 2 * arguments["k_cache"][pages].nbytes > 4 * l2_bytes


def test_large_pages_bound_the_repeats(monkeypatch):
    monkeypatch.setattr(batches, "_MOST_BYTES", most := 2**25)
    arguments, _ = host_arguments(small(page_size=4096), Batch("short", (90, 330), 1), 2**22)
    assert most / 2 < arguments["k_cache"].nbytes + arguments["v_cache"].nbytes < 1.5 * most


def test_lists_of_slots_are_repeated_over_keys_of_their_own():
    spec = xqajit.SparseSpec(64, 8, 2, kv_dtype="nvfp4")
    arguments, _ = host_arguments(spec, typical_batches(spec)[0], 2**18)
    slots = arguments["slots"]
    assert len(slots) == len(arguments["q"]) > 2 and len(np.unique(slots)) == slots.size
    assert (arguments["v_block_scales"].reshape(-1, 8)[slots] != 0x7F).all()


def test_packed_keys_are_repeated_with_their_offsets():
    arguments, _ = host_arguments(small(page_size=None, packed_keys=True), Batch("tiny", (3, 9), 1), 4096)
    offsets, lens = arguments["kv_offsets"], arguments["seq_lens"]
    assert len(offsets) == len(lens) + 1 > 3 and offsets[-1] == len(arguments["k_cache"])
    assert (np.diff(offsets) >= lens).all()


def test_without_a_gpu_it_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "probe", lambda: devices.Driver(0, [], "no NVIDIA driver"))
    said = run("tune", *SMALL, "--output", tmp_path / "tuned.toml", status=1).output
    assert "GPU" in said and "no NVIDIA driver" in said and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ([*SMALL, "--arch=sm_80"], "sm_80 cannot be measured here"),
        ([*SMALL, "--arch=sm_86,sm_90"], "one architecture"),
        ([*SMALL, "--arch=sm_90", "--set=stages=2"], "sets stages"),
        ([*SMALL, "--arch=sm_90", "--set=family=auto,mma"], "share one entry"),
        (["--op=merge", "--arch=sm_90"], "no attention kernel"),
        ([*SMALL, "--arch=sm_90"], "did not write it"),
        ([*SMALL, "--output=plans.json"], "must end in .toml"),
    ],
)
def test_wrong_calls_are_refused_and_another_file_is_left_alone(monkeypatch, tmp_path, words, named):
    pytest.importorskip("cupy")
    monkeypatch.setattr(devices, "probe", lambda: devices.Driver(13000, ["sm_86", "sm_90"], ""))
    mine = manifest(tmp_path, small())
    assert named in run("tune", "--output", mine, *words, status=2).output
    assert mine.read_text() == small().manifest_entry()
