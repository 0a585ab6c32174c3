"""Has the peers build their kernels side by side. One after another, FlashInfer's take longer than the benchmark."""

import os
import signal
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from benchmarks.measure import Job, measure_all
from benchmarks.peers import torch_sdpa
from benchmarks.tables import Row

_COMPILERS_PER_BUILD = 4


def builds(job: Job) -> bool:
    return job.role == "peer" and job.contender not in (*torch_sdpa.BACKENDS, "torch")


def build_peers(jobs: Sequence[Job], seconds_each: float) -> Iterator[Row]:
    os.environ.setdefault("MAX_JOBS", str(_COMPILERS_PER_BUILD))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would wait for the threads; their children end with us
    groups: dict[Hashable, list[Job]] = {}
    for job in jobs:
        groups.setdefault(_kernels_of(job), []).append(job)
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        running = [pool.submit(list, measure_all(group, seconds_each, seconds_each)) for group in groups.values()]
        for ended in as_completed(running):
            yield from ended.result()


def _kernels_of(job: Job) -> Hashable:
    """Equal for jobs that likely share a build, and so would only wait for each other."""
    work = job.workload
    return job.contender, type(work), getattr(work, "kv_dtype", None), getattr(work, "head_size", None)
