"""One contender on one workload: checked first, then timed."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import torch

import xqajit
from benchmarks.machines import Emulated, Gpu
from benchmarks.tables import Row
from benchmarks.workloads.base import OURS, PEER_TOLERANCE, Inputs, Refused, Run, Workload
from xqajit.ops.cases import TOLERANCE
from xqajit.sweep.isolation import Crash, describe, isolated

COPY = "copy"


@dataclass(frozen=True)
class Job:
    workload: Workload
    contender: str
    machine: type[Gpu | Emulated]

    @property
    def role(self) -> str:
        return "peer" if self.contender in self.workload.peers() else "copy" if self.contender == COPY else "ours"


def jobs_for(workload: Workload, machine: type[Gpu | Emulated]) -> list[Job]:
    return [Job(workload, name, machine) for name in (OURS, *workload.alternatives(), COPY, *workload.peers())]


def measure_all(jobs: Sequence[Job], seconds: float, peer_seconds: float) -> Iterator[Row]:
    results = isolated(measure, jobs, lambda job: peer_seconds if job.role == "peer" else seconds)
    for job, result in zip(jobs, results, strict=True):
        workload = job.workload
        row: Row = {"case": workload.name, "contender": job.contender, "role": job.role}
        row |= {"status": "failed", "note": result.reason} if isinstance(result, Crash) else result
        if "seconds" in row:
            row["bytes_per_second"] = workload.bytes_moved / row["seconds"]
            if workload.flops and job.contender != COPY:
                row["flops_per_second"] = workload.flops / row["seconds"]
        yield row


def measure(job: Job) -> Row:
    machine = _start(job.machine)  # type: ignore[arg-type]  # a class is hashable
    sets, prepare = _input_sets(job.workload, machine), _preparer(job, machine.engine)
    row: Row = {"on": machine.name}
    try:
        first = prepare(sets[0])
        out = first()
    except Exception as error:
        machine.wait()  # raises if the GPU is left unusable
        if job.role != "peer":
            traceback.print_exc()  # the row has only its first line
            raise
        status = "missing" if isinstance(error, ImportError) else "refused"
        return row | {"status": status, "note": str(error) if isinstance(error, Refused) else describe(error)}
    if job.contender != COPY:
        with torch.device(machine.device):
            distance = job.workload.error(sets[0], out)
        if not distance <= (PEER_TOLERANCE if job.role == "peer" else TOLERANCE["bfloat16"]):
            return row | {"status": "wrong", "note": f"relative error {distance:.2g}"}
        row["error"] = distance
    return row | {"status": "ok"} | machine.time([first, *map(prepare, sets[1:])])


@cache
def _start(kind: Callable[[], Gpu | Emulated]) -> Gpu | Emulated:
    return kind()


@lru_cache(maxsize=1)
def _input_sets(workload: Workload, machine: Gpu | Emulated) -> list[Inputs]:
    torch.manual_seed(0)
    with torch.device(machine.device):
        return [workload.inputs() for _ in range(machine.copies(workload.bytes_moved))]


def _preparer(job: Job, engine: xqajit.Engine) -> Callable[[Inputs], Run]:
    workload, name = job.workload, job.contender
    if name == OURS:
        return partial(workload.ours, engine=engine)
    if name == COPY:
        return lambda inputs: _copy(workload.bytes_moved // 2, job.machine.device)
    return workload.peers().get(name) or (lambda inputs: workload.alternatives()[name](inputs, engine))


def _copy(size: int, device: str) -> Run:
    source = torch.randn(size // 4, device=device)
    return partial(torch.empty_like(source).copy_, source)
