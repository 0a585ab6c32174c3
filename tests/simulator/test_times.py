"""Our kernels' simulated times. `python -m benchmarks simulate --record` accepts a change to them."""

import json
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner

from benchmarks import cli, recorded
from benchmarks.cases import CASES, K, server_step
from benchmarks.simulator import H100, SimulatedEngine, contest, summary, xqa
from benchmarks.workloads.mla import Mla
from benchmarks.workloads.ragged import Ragged

pytestmark = pytest.mark.slow

STEPS = [name for name in CASES if name.startswith("step-")]


@pytest.mark.parametrize(
    "name",
    [*STEPS, "single-2k", "window-sinks", "append", "mla-128-single", "sparse-mla-16-single", "delta-8k-few-heads"],
)
def test_a_case_takes_its_recorded_cycles(name):
    """The margin is for another release of NVRTC."""
    ours, _ = contest.contest(CASES[name], with_peers=False)
    (wanted,) = (row for row in recorded.read() if (row["case"], row["contender"]) == (name, "xqajit"))
    assert ours["status"] == "ok" and ours["cycles"] == pytest.approx(wanted["cycles"], rel=0.04)


@pytest.mark.parametrize(
    ("requests", "tokens"), [(2, 512), (17, 512), (24, 300), (32, 512), (34, 140), (36, 300), (40, 512)]
)
def test_batches_that_suit_xqa_are_no_slower(requests, tokens):
    rows = list(contest.contest(server_step(requests, tokens, False, True, (32, 8))))
    assert {row["status"] for row in rows} == {"ok"} and max(summary.over_xqa(rows).values()) <= 1.02


def test_xqas_hopper_kernel_is_right_on_drafts():
    """It has a uniform branch on which a warp's lanes disagree."""
    work = server_step(1, 200, False, True, (8, 1), queries=8)
    inputs = contest.make_inputs(work)
    assert work.error(inputs, contest.run_peer(xqa.contenders(work)["XQA mha_sm90"], inputs)[0]) < 0.1


@pytest.mark.parametrize(
    "work",
    [
        Ragged("prefill", (2 * K,) * 2, counts=(2 * K,) * 2, heads=(16, 4)),
        Ragged("a short chunk", (16 * K,), counts=(64,), heads=(8, 2)),
        Mla("drafts", (2 * K,) * 8, heads=128, queries=2),
    ],
    ids=lambda work: work.name,
)
def test_the_row_tiles_of_a_request_find_its_keys_in_l2(work):
    """On an eighth of the GPU, with an eighth of its L2."""
    engine, inputs = SimulatedEngine(replace(H100.part(16), l2_bytes=H100.l2_bytes // 8)), contest.make_inputs(work)
    with engine.timing() as gpu:
        assert work.error(inputs, work.ours(inputs, engine)()) <= 0.01
    assert sum(launched.dram_bytes for launched in gpu.launches) <= 1.6 * work.bytes_moved


def test_times_do_not_depend_on_where_the_host_keeps_the_arrays():
    work = server_step(3, 700, True, False, (32, 8))
    inputs = contest.make_inputs(work)
    moved = {name: x.clone() if isinstance(x, torch.Tensor) else x for name, x in reversed(inputs.items())}
    assert contest.run_ours(work, inputs)[1].cycles == contest.run_ours(work, moved)[1].cycles


def simulate(*arguments):
    return CliRunner().invoke(cli.main, ["simulate", *map(str, arguments)], catch_exceptions=False)


def test_the_command_checks_times_and_plots(tmp_path, monkeypatch):
    monkeypatch.setattr(contest, "_MOST_BYTES", 5 << 20)
    result = simulate("single-2k", "--no-peers", "--output", tmp_path / "times.json")
    ours, limit = json.loads((tmp_path / "times.json").read_text())["rows"]
    assert result.exit_code == 0 and "Simulated H100" in result.output
    assert "shrunk from 1 × 2,048 to 1 × 1,024" in result.output
    assert 0 < ours["error"] < 0.01 and limit["seconds"] < ours["seconds"]
    assert (tmp_path / "times.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_result_is_not_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(type(CASES["single-2k"]), "error", lambda *_: 0.5)
    result = simulate("single-2k", "--no-peers", "--output", tmp_path / "times.json")
    assert result.exit_code == 1 and "xqajit: relative error 0.5" in result.output


def test_an_unknown_case_is_refused():
    result = simulate("steps", "fastest")
    assert result.exit_code == 2 and "'fastest' is not one of" in result.output


def test_a_profile_names_template_lines_and_accounts_for_the_warps_time():
    from benchmarks.simulator.profile import by_template_line
    from xqajit.jit.render import TEMPLATES

    work = server_step(8, 256, False, False, (32, 8))
    (launched,) = contest.run_ours(work, contest.make_inputs(work), profiles=True)[1].launches
    lines = by_template_line(launched, contest.engine().spec_of(launched.cubin), 0)
    assert sum(line.cycles for line in lines) == pytest.approx(launched.cycles, rel=0.05)
    products = [line for line in lines if line.text.startswith("add_abt(")]
    assert products
    for name, number in (line.place.split(":") for line in products):
        assert "add_abt(" in (TEMPLATES / name).read_text().splitlines()[int(number) - 1]
    assert "attention/mma/products.cuh" in simulate(work.name, "--profile").output


@pytest.mark.parametrize("name", CASES)
def test_every_case_can_be_brought_within_reach(name):
    work = contest.within_reach(CASES[name])
    assert work == CASES[name] or work.size != CASES[name].size


def test_a_gpus_rows_get_the_simulated_time_of_the_same_kernel():
    times = {(row["case"], row["contender"]): row["seconds"] for row in recorded.read()}
    for case, contender, kernel in [
        ("single-2k", "xqajit", "xqajit"),
        ("single-2k", "FlashInfer XQA", "XQA mha"),
        ("step-16x1024-fp8-32to8", "FlashInfer XQA", "XQA mha_sm90"),
    ]:
        assert (
            recorded.beside_measured({"case": case, "contender": contender})["simulated_seconds"] == times[case, kernel]
        )
    assert "simulated_seconds" not in recorded.beside_measured({"case": "long", "contender": "xqajit"})
