"""The benchmark on the emulator, so that it is known to work before it meets a GPU."""

import json
import re
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
import torch
from click.testing import CliRunner

from benchmarks import cli, tables
from benchmarks.cases import CASES
from benchmarks.machines import Emulated, Gpu
from benchmarks.measure import Job, measure
from benchmarks.peers import flashinfer
from benchmarks.report import sass
from benchmarks.workloads import attention, dense, indexer, mla, narrow, packed, ragged, recurrent, streaming
from benchmarks.workloads.base import worst_error
from benchmarks.workloads.streaming import Rotation
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of
from xqajit.runtime.devices import Driver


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
    for module in (attention, dense, indexer, mla, packed, ragged, recurrent, streaming):
        monkeypatch.setattr(module, "normal", lambda *shape, dtype=torch.bfloat16: torch.empty(shape, dtype=dtype))
        monkeypatch.setattr(module, "unwritten", untouched_like, raising=False)
    monkeypatch.setattr(narrow, "random_records", lambda *shape: torch.empty(*shape, 656, dtype=torch.uint8))
    monkeypatch.setattr(engine.emulator, "launch", lambda ptx, grid, **record: grids.append(grid))
    CASES[name].ours(CASES[name].inputs(), engine)()
    assert grids


def untouched_like(like, last_axis=None):
    return like.new_empty(
        (*like.shape[:-1], last_axis or like.shape[-1]), dtype=torch.bfloat16 if like.itemsize == 1 else None
    )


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
def test_the_report_needs_no_gpu(tmp_path):
    baseline = tmp_path / "baseline.cu"
    baseline.write_text("__global__ void fill(int* x) { *x = VALUE; }")
    saved, printed = command(tmp_path, "report", "--repeats", "1", "--baseline", str(baseline), "-D", "VALUE=3")
    assert len(saved["seconds"]) == 5 and min(saved["seconds"].values()) > 0
    assert all(min(both) > 0 and name in printed for name, both in saved["host_seconds"].items())
    for counted in saved["counts"]:
        narrow, wide = counted["Scratch MiB, 128k / 1M table"].split(" / ")
        assert narrow == wide and counted["Reads of each byte"] >= 1 and counted["Kernel"] in printed
    assert all(row["Count"] > 0 and row["Figure"] in printed for row in saved["targets"])
    assert all(1 <= row["Reads of each byte"] < 2 and row["Work"] in printed for row in saved["indexer"])
    assert len(saved["main_loops"]) == sum(row["Arch"] == "sm_80" for row in saved["counts"])
    assert all(row["Tensor"] and row["Special"] for row in saved["main_loops"])
    assert saved["blackwell"] and all(row["FMA"] and row["Kernel"] in printed for row in saved["blackwell"])


@pytest.mark.parametrize("name", [name for name, workload in CASES.items() if hasattr(workload, "spec")])
def test_a_case_keeps_its_kernel_when_small(name):
    full, small = CASES[name].spec, CASES[name].small().spec
    assert op_of(full).plan(small, Arch(90)).entry == op_of(full).plan(full, Arch(90)).entry


def test_one_wrong_row_among_many_is_seen():
    want = torch.ones(4096, 8, 16, dtype=torch.float64)
    got = want.clone()
    got[7, 3] *= 1.2
    assert worst_error(got[None], [0], lambda _: want) == pytest.approx(0.2)


@pytest.mark.slow
@pytest.mark.parametrize("contender", ["xqajit", "xqajit, separate"])
def test_a_mixed_batch_is_right_in_one_call_and_in_two(contender):
    workload = replace(CASES["mixed"].small(), heads=(4, 1))
    assert workload.counts == (1, 1, 20) and measure(Job(workload, contender, Emulated))["status"] == "ok"


def test_a_slot_that_is_not_among_the_best_is_seen():
    workload = replace(CASES["indexer"].small(), lengths=(64,))
    inputs = workload.inputs()
    slots = workload.peers()["torch"](inputs)()
    assert workload.error(inputs, slots) < 0.02
    assert workload.error(inputs, (slots + 1) % 64) > 0.1
    assert workload.error(inputs, slots[..., :1].expand_as(slots)) == torch.inf


def test_torch_takes_packed_prompts_one_by_one():
    workload = replace(CASES["packed-prefill"], lengths=(7, 3), key_size=128)  # its CPU kernel has one head size
    assert measure(Job(workload, "torch flash", Emulated))["status"] == "ok"


@pytest.mark.parametrize(("arch", "offered"), [("sm_100", True), ("sm_90", False), ("sm_120", False)])
def test_trtllm_is_a_peer_where_it_has_kernels_of_its_own(monkeypatch, arch, offered):
    monkeypatch.setattr(flashinfer, "probe", lambda: Driver(13000, [arch], ""))
    assert ("FlashInfer trtllm" in CASES["long"].peers()) == offered


def test_a_turn_of_the_main_loop_takes_the_products_and_copies_and_leaves_the_rest():
    lines = """
        .L_outer: HMMA.16816.F32 R0, R4, R8, R0
        .L_loop: @!P0 BRA `(.L_copied)
        LDGSTS.E.128 [R1], [R2.64]
        .L_copied: LDSM.16.M88.4 R4, [R1]
        HMMA.16816.F32 R0, R4, R8, R0
        @P1 BRA `(.L_unmasked)
        FSEL R0, R0, -INF, P2
        .L_unmasked: MUFU.EX2 R0, R0
        UIADD3 UR4, UR4, 0x1, URZ
        @P3 BRA `(.L_loop)
        @P4 BRA `(.L_outer)
        EXIT"""
    listing = re.sub(r"(?m)^ +(?:(\.L\w+:) )?(.*)", r"\1\n  /*0000*/  \2 ;", lines)
    counted = {pipe: count for pipe, count in sass.main_loop_by_pipe(listing).items() if count}
    assert counted == {"All": 8, "Tensor": 1, "LDSM": 1, "Copy": 1, "Control": 3, "Special": 1, "Uniform": 1}


@dataclass(frozen=True)
class Mistaken(Rotation):
    def ours(self, inputs, engine):
        return replace(self, theta=1e4).rightly(inputs, engine)

    rightly = Rotation.ours

    def peers(self):
        return {"idle": lambda inputs: lambda: torch.full_like(inputs["x"], torch.nan)}


@pytest.mark.parametrize("contender", ["xqajit", "idle"])
def test_a_wrong_result_is_not_timed(contender):
    row = measure(Job(Mistaken("mistaken", 3), contender, Emulated))
    assert row["status"] == "wrong" and "seconds" not in row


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
