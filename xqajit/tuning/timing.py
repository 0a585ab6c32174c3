"""Times whole calls on a GPU, as replays of a graph, so that the host's time does not count."""

import statistics
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from xqajit.ops.runs import ceil_div

_LEAST_CALLS, _ROUNDS = 10, 15


class Replay:
    """The calls in turns, on the stream that must be current."""

    def __init__(self, calls: Sequence[Callable[[], object]], stream: Any) -> None:
        calls = [*calls] * ceil_div(_LEAST_CALLS, len(calls))
        stream.begin_capture()
        for call in calls:
            call()
        self.graph, self.calls = stream.end_capture(), len(calls)


def seconds_per_call(replays: Sequence[Replay], stream: Any) -> list[float]:
    """Returns the median time of each replay.

    They alternate, so that a GPU which warms up or slows down favours none.
    """
    from cupy.cuda import get_elapsed_time

    marks = []
    for replay in [replays[-1], *[*replays] * _ROUNDS]:  # the first keeps the GPU busy while the others are queued
        replay.graph.launch(stream)
        marks.append(stream.record())
    marks[-1].synchronize()
    seconds = [get_elapsed_time(start, end) / 1000 for start, end in pairwise(marks)]
    return [statistics.median(seconds[index :: len(replays)]) / replay.calls for index, replay in enumerate(replays)]
