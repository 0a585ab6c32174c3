"""The benchmark on the emulator, so that it is known to work before it meets a GPU."""

import json
import os
import time
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
import torch
from click.testing import CliRunner

from benchmarks import cli, tables, tuning
from benchmarks.cases import CASES
from benchmarks.isolation import Crash, isolated
from benchmarks.machines import Emulated, Gpu
from benchmarks.measure import Job, measure
from benchmarks.peers import flashinfer
from benchmarks.workloads import attention, dense, mla, rwkv, streaming
from benchmarks.workloads.streaming import Rotation
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of


def command(tmp_path, *arguments):
    output = tmp_path / "results.json"
    result = CliRunner().invoke(cli.main, [*arguments, "--output", str(output)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(output.read_text()), result.output


def test_a_small_run_gives_json_a_table_and_a_plot(tmp_path):
    pytest.importorskip("matplotlib")
    saved, printed = command(tmp_path, "run", "--small", "single-2k")
    rows = {row["contender"]: row for row in saved["rows"]}
    assert [rows[name]["status"] for name in ("xqajit", "copy", "torch flash")] == ["ok"] * 3
    assert rows["torch cuDNN"]["status"] == "refused" and rows["FlashInfer"]["status"] in ("missing", "refused")
    assert rows["xqajit"]["over_best_peer"] == rows["torch flash"]["seconds"] / rows["xqajit"]["seconds"]
    assert "On the emulator" in printed and "| single-2k | torch cuDNN |" in printed
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_every_case_is_right_when_small(tmp_path):
    saved, _ = command(tmp_path, "run", "--small")
    assert {row["case"] for row in saved["rows"] if row["contender"] == "xqajit" and row["error"] < 1e-2} == set(CASES)
    assert not [row for row in saved["rows"] if row["status"] in ("wrong", "failed")]


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_case_reaches_its_launch_at_full_size_on_an_h100(emulated, monkeypatch, name):
    """The large arrays are never touched, so they take no memory."""
    engine, grids = emulated("sm_90a", sm_count=132), []
    for module in (attention, dense, mla, rwkv, streaming):
        monkeypatch.setattr(module, "normal", lambda *shape, dtype=torch.bfloat16: torch.empty(shape, dtype=dtype))
        monkeypatch.setattr(module, "unwritten", untouched_like, raising=False)
    monkeypatch.setattr(engine.emulator, "launch", lambda ptx, grid, **record: grids.append(grid))
    CASES[name].ours(CASES[name].inputs(), engine)()
    assert len(grids) == 1


def untouched_like(like, last_axis=None):
    return like.new_empty((*like.shape[:-1], last_axis or like.shape[-1]))


def test_a_gpus_time_is_for_one_launch_and_the_inputs_take_turns_beyond_l2(monkeypatch):
    """With torch.cuda's classes as mocks of their real signatures; each replay takes 6 ms."""
    for name in ("CUDAGraph", "graph", "Event", "synchronize", "current_device", "get_device_properties"):
        monkeypatch.setattr(torch.cuda, name, create_autospec(getattr(torch.cuda, name)))
    torch.cuda.get_device_properties.return_value = SimpleNamespace(name="H100", L2_cache_size=50 << 20)
    torch.cuda.Event.return_value.elapsed_time.return_value = 6.0
    captured, calls = [], []
    torch.cuda.graph.return_value.__enter__.side_effect = calls.clear
    torch.cuda.graph.return_value.__exit__.side_effect = lambda *error: captured.extend(calls)
    gpu = Gpu()
    assert [gpu.copies(size) for size in (1 << 31, 70 << 20, 1)] == [1, 3, 32]
    timing = gpu.time([partial(calls.append, index) for index in range(3)])
    assert captured == [0, 1, 2] * 4 and timing["seconds"] == pytest.approx(0.006 / 12) and timing["spread"] == 0


@pytest.mark.slow
def test_tuning_times_several_plans(tmp_path):
    saved, printed = command(tmp_path, "tune", "--small", "--plans", "3", "single-2k")
    assert len({str(row["plan"]) for row in saved["rows"] if row["status"] == "ok"}) == 3
    assert "| single-2k | 3 | 0 |" in printed


@pytest.mark.slow
def test_the_report_needs_no_gpu(tmp_path):
    baseline = tmp_path / "baseline.cu"
    baseline.write_text("__global__ void fill(int* x) { *x = VALUE; }")
    saved, printed = command(tmp_path, "report", "--repeats", "1", "--baseline", str(baseline), "-D", "VALUE=3")
    assert len(saved["seconds"]) == 8 and min(saved["seconds"].values()) > 0
    for counted in saved["counts"]:
        narrow, wide = counted["Scratch MiB, 128k / 1M table"].split(" / ")
        assert narrow == wide and counted["Reads of each byte"] >= 1 and counted["Kernel"] in printed


@pytest.mark.parametrize("name", [name for name, workload in CASES.items() if workload.spec])
def test_a_case_has_plans_to_tune_and_keeps_its_kernel_when_small(name):
    workload, arch = CASES[name], Arch(90)
    first, *others = tuning.candidates(workload.spec, arch, 5)
    assert first == workload.spec and len({str(tuning.plan_of(spec, arch)) for spec in (first, *others)}) > 1
    assert op_of(first).plan(workload.small().spec, arch).entry == op_of(first).plan(first, arch).entry


@dataclass(frozen=True)
class Mistaken(Rotation):
    def ours(self, inputs, engine, spec=None):
        return replace(self, theta=1e4).rightly(inputs, engine)

    rightly = Rotation.ours

    def peers(self):
        return {"idle": lambda inputs: lambda: torch.full_like(inputs["x"], torch.nan)}


@pytest.mark.parametrize("contender", ["xqajit", "idle"])
def test_a_wrong_result_is_not_timed(contender):
    row = measure(Job(Mistaken("mistaken", 3), contender, Emulated))
    assert row["status"] == "wrong" and "seconds" not in row


def test_a_fault_or_a_hang_costs_one_job():
    assert list(isolated(int, ["1", "x", "2"], 60)) == [
        1,
        Crash("ValueError: invalid literal for int() with base 10: 'x'"),
        2,
    ]
    assert list(isolated(os._exit, [3], 60)) == [Crash("the process died")]
    assert list(isolated(time.sleep, [60], 0.2)) == [Crash("no result within 0.2 s")]


def test_ratios_are_to_the_fastest_peer_that_ran_in_the_same_case():
    times = [("a", "ours", 2), ("a", "copy", 1), ("a", "peer", 3), ("a", "peer", 5), ("b", "ours", 1)]
    rows = [{"case": case, "role": role, "seconds": seconds} for case, role, seconds in times]
    ours, *_, alone, _ = tables.with_ratios([*rows, {"case": "b", "role": "peer"}])
    assert (ours["over_best_peer"], ours["over_copy"]) == (1.5, 0.5) and "over_best_peer" not in alone


def test_flashinfers_ragged_table_holds_the_same_pages():
    workload = replace(CASES["single-2k"], lengths=(33, 16, 1), table_tokens=128)
    inputs = workload.inputs()
    offsets, pages, last = flashinfer.ragged_table(workload, inputs)
    assert (offsets.tolist(), last.tolist()) == ([0, 3, 4, 5], [1, 16, 1])
    assert pages.tolist() == [*inputs["page_table"][0, :3].tolist(), *inputs["page_table"][1:, 0].tolist()]
    assert {offsets.dtype, pages.dtype, last.dtype} == {torch.int32}
