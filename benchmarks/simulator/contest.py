"""One of the benchmark's cases on the simulated H100: ours and XQA's kernels, each checked and timed."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from benchmarks.simulator import xqa
from benchmarks.simulator.engine import SimulatedEngine
from benchmarks.simulator.errors import SimulatorError
from benchmarks.simulator.gpu import SimulatedGpu
from benchmarks.simulator.hardware import H100
from benchmarks.simulator.tensors import span_of
from benchmarks.tables import Row
from benchmarks.workloads.base import OURS, PEER_TOLERANCE, Inputs, Refused, Workload
from xqajit.errors import KernelFault
from xqajit.ops.cases import TOLERANCE

LIMIT = "hardware's limit"
# A case within these takes up to about half a minute.
_MOST_BYTES, _MOST_FLOPS, _MOST_CACHED_TOKENS = 800 << 20, 1.5e11, 1 << 19
_MOST_WARM_BYTES = 4 << 20

engine = cache(SimulatedEngine)


def within_reach(work: Workload) -> Workload:
    while work.bytes_moved > _MOST_BYTES or (work.flops or 0) > _MOST_FLOPS or work.cached_tokens > _MOST_CACHED_TOKENS:
        work = work.halved()
    return work


def make_inputs(work: Workload) -> Inputs:
    torch.manual_seed(0)
    return work.inputs()


def _warm_queries(gpu: SimulatedGpu, inputs: Inputs) -> None:
    """In a model, the projection before has just written a small q. All else comes from DRAM."""
    if "q" in inputs and inputs["q"].nbytes <= _MOST_WARM_BYTES:
        gpu.warm(span_of(inputs["q"]))


def run_ours(work: Workload, inputs: Inputs, profiles: bool = False) -> tuple[Any, SimulatedGpu]:
    call = work.ours(inputs, engine())
    with engine().timing(profiles) as gpu:
        _warm_queries(gpu, inputs)
        return call(), gpu


def run_peer(contender: xqa.Contender, inputs: Inputs) -> tuple[Any, SimulatedGpu]:
    _warm_queries(gpu := SimulatedGpu(), inputs)
    return contender(inputs, gpu), gpu


def contest(case: Workload, with_peers: bool = True) -> Iterator[Row]:
    work = within_reach(case)
    inputs, shrunk = make_inputs(work), {"shrunk": f"from {case.size} to {work.size}"} if work != case else {}

    def row(contender: str, role: str, outcome: Row) -> Row:
        return {"case": case.name, "contender": contender, "role": role, **shrunk, **outcome}

    yield row(OURS, "ours", _checked(work, inputs, lambda: run_ours(work, inputs), TOLERANCE["bfloat16"]))
    for name, contender in xqa.contenders(work).items() if with_peers else ():
        yield row(name, "peer", _checked(work, inputs, lambda: run_peer(contender, inputs), PEER_TOLERANCE))  # noqa: B023
    yield row(LIMIT, "limit", {"status": "ok", "seconds": H100.least_seconds(work.bytes_moved, work.flops)})


def _checked(work: Workload, inputs: Inputs, run: Callable[[], tuple[Any, SimulatedGpu]], tolerance: float) -> Row:
    try:
        out, gpu = run()
    except (Refused, SimulatorError, KernelFault) as error:
        return {"status": "refused" if isinstance(error, Refused) else "failed", "note": str(error)}
    if not (distance := work.error(inputs, out)) <= tolerance:
        return {"status": "wrong", "note": f"relative error {distance:.2g}"}
    return {
        "status": "ok",
        "error": distance,
        "seconds": gpu.seconds,
        "cycles": [launched.cycles for launched in gpu.launches],
        "dram_over_least": sum(launched.dram_bytes for launched in gpu.launches) / work.bytes_moved,
    }
