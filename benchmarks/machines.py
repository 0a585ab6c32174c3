"""Where a run happens, and how it is timed there."""

import statistics
import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice, pairwise

import torch

import xqajit
from benchmarks.workloads.base import Run

_MOST_COPIES, _LEAST_LAUNCHES = 32, 10
_L2_MULTIPLE = 4
_SECONDS_PER_TIMING, _LEAST_REPLAYS, _MOST_REPLAYS = 0.15, 7, 200
_HOST_CALLS = 30


class Emulated:
    """Shows that the harness works. Its times say nothing about a GPU."""

    device, name = "cpu", "the emulator"

    def __init__(self) -> None:
        self.engine = xqajit.Engine(emulator=xqajit.Emulator("sm_90a", sm_count=2))

    def copies(self, bytes_moved: int) -> int:
        return 1

    def wait(self) -> None:
        pass

    def time(self, runs: Sequence[Run]) -> dict[str, float]:
        return {"seconds": _wall_seconds(runs[0])}


class Gpu:
    device = "cuda"

    def __init__(self) -> None:
        properties = torch.cuda.get_device_properties(torch.cuda.current_device())
        self.name, self._l2_bytes = properties.name, properties.L2_cache_size
        self.engine = xqajit.Engine()

    def copies(self, bytes_moved: int) -> int:
        """How many sets of inputs must take turns for none to be found in L2."""
        return min(-(-_L2_MULTIPLE * self._l2_bytes // bytes_moved), _MOST_COPIES)

    def wait(self) -> None:
        torch.cuda.synchronize()

    def time(self, runs: Sequence[Run]) -> dict[str, float]:
        """The median time of a launch in graph replays, its spread, and apart from those the host's time for a call."""
        for run in runs:
            run()
        self.wait()
        host_seconds = statistics.median(map(_wall_seconds, islice(cycle(runs), _HOST_CALLS)))
        graph, launches = torch.cuda.CUDAGraph(), list(runs) * -(-_LEAST_LAUNCHES // len(runs))
        with torch.cuda.graph(graph):
            for run in launches:
                run()
        (first,) = _replay_seconds(graph, 1)
        count = min(max(int(_SECONDS_PER_TIMING / first), _LEAST_REPLAYS), _MOST_REPLAYS)
        lower, median, upper = statistics.quantiles(_replay_seconds(graph, count))
        return {"seconds": median / len(launches), "spread": (upper - lower) / median, "host_seconds": host_seconds}


def _replay_seconds(graph: torch.cuda.CUDAGraph, count: int) -> list[float]:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    for mark in marks:  # the first replay is not timed, and keeps the GPU busy while the others are queued
        graph.replay()
        mark.record()
    marks[-1].synchronize()
    return [start.elapsed_time(end) / 1000 for start, end in pairwise(marks)]


def _wall_seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started
