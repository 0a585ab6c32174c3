"""Python's time up to the launch, for every interface: with counts that it has seen, and with new ones."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

import xqajit
from benchmarks.report.interfaces import ADAPTERS, OPS, Call, Counts, SglangLayer, VllmLayer, VllmRecurrentLayer
from xqajit.jit.dispatch import Kernel
from xqajit.jit.engine import default_engine
from xqajit.runtime.gpu import GpuLauncher
from xqajit.runtime.launcher import Launcher
from xqajit.runtime.recipe import Launch
from xqajit.runtime.record import Program
from xqajit.runtime.workspaces import Workspaces

_CALLS, _ROUNDS_PER_TURN = 10, 15
_FEWEST_TOKENS = 256
_RECURRENT_LAYERS = {
    "delta net": ("gated_delta_rule", False),
    "KDA": ("gated_delta_rule", True),
    "Mamba2": ("mamba2", False),
}


class _DryWorkspaces(Workspaces):
    def _zeroed_counters(self) -> int:
        return 0


class _DryLauncher(GpuLauncher):
    """The GPU launcher's own code, with a function that does nothing for each of its calls into CUDA."""

    def __init__(self) -> None:
        self.arch, self.sm_count, self._ordinal = "sm_90", 132, 0
        self._runtime, self._functions = SimpleNamespace(getDevice=int), {}
        self._overlaps, self._thread = True, SimpleNamespace(has_context=True)  # type: ignore[assignment]
        self._launch_kernel = lambda *launch: (0,)
        self._workspaces = _DryWorkspaces(0)
        self._tensor_map = lru_cache(lambda tensor_map, address: bytes(128))

    def _load(self, program: Program) -> tuple[Any, Any]:
        return self._functions.setdefault(program.key, (None, None))


class DryEngine(xqajit.Engine):
    def _launcher_for(self, device: int) -> Launcher:
        return _DryLauncher()


@contextmanager
def as_default(engine: xqajit.Engine) -> Iterator[None]:
    """Most stand-ins take no engine, and the default one would emulate their launches."""
    default_engine.cache_clear()
    with mock.patch("xqajit.jit.engine.Engine", lambda: engine):
        default_engine()
    try:
        yield
    finally:
        default_engine.cache_clear()


def changing_counts(steps: int) -> Iterator[Counts]:
    """No two steps have the same number of tokens. A prompt fills whatever the decodes leave."""
    draw = random.Random(0)
    for tokens in draw.sample(range(_FEWEST_TOKENS, _FEWEST_TOKENS + steps), steps):
        requests = draw.randint(2, 128)
        yield Counts(tokens, requests, tokens - requests + 1, draw.randint(8, 512))


def _seconds(calls: Sequence[Call]) -> float:
    started = time.thread_time()
    for call in calls:
        call()
    return (time.thread_time() - started) / len(calls)


def _turns(interface: Callable[[Counts], Call], repeats: int) -> Iterator[tuple[float, float]]:
    """The best times so far, with known counts and with new ones, after each turn of rounds."""
    steps, known, new = changing_counts(repeats * _ROUNDS_PER_TURN * _CALLS), math.inf, math.inf
    engine = DryEngine()  # of its own, since two interfaces may make the same call
    for _ in range(repeats):
        with as_default(engine):
            for _ in range(_ROUNDS_PER_TURN):
                calls = [interface(counts) for counts in islice(steps, _CALLS)]
                new = min(new, _seconds(calls))
                calls = [result if isinstance(result := call(), Launch) else call for call in calls]
                known = min(known, _seconds(calls), _seconds(calls))
        yield known, new


def _binding(kernel: Kernel, counts: Counts) -> Call:
    unbound: Any = OPS["`decode_attention`"](counts)
    return partial(kernel.bind, *unbound.args, **unbound.keywords)


def measure(repeats: int) -> dict[str, tuple[float, float]]:
    """The seconds of a call with known counts, and with new ones."""
    binding = partial(_binding, DryEngine().kernel(xqajit.DecodeSpec(128, 32, 8)))
    interfaces: dict[str, Callable[[Counts], Call]] = {"Bound launch, and `bind` for new counts": binding}
    interfaces |= OPS | ADAPTERS
    interfaces["vLLM layer, decodes"] = VllmLayer(DryEngine()).decodes
    interfaces["vLLM layer, decodes, fp8 cache"] = VllmLayer(DryEngine(), "fp8").decodes
    interfaces["vLLM layer, mixed batch"] = VllmLayer(DryEngine()).mixed
    interfaces["vLLM layer, decodes, context parallel"] = VllmLayer(DryEngine(), is_sharded=True).decodes
    for name, kind in _RECURRENT_LAYERS.items():
        interfaces[f"vLLM {name} layer, decodes"] = VllmRecurrentLayer(DryEngine(), *kind).decodes
        interfaces[f"vLLM {name} layer, mixed batch"] = VllmRecurrentLayer(DryEngine(), *kind).mixed
    interfaces["SGLang layer, decodes"] = SglangLayer(DryEngine()).decodes
    interfaces["SGLang layer, decodes, fp8 cache"] = SglangLayer(DryEngine(), torch.float8_e4m3fn).decodes
    interfaces["SGLang layer, mixed batch"] = SglangLayer(DryEngine()).mixed
    # In turns, so that a busy moment does not fall on one of them.
    *_, best = zip(*(_turns(interface, repeats) for interface in interfaces.values()), strict=True)
    return dict(zip(interfaces, best, strict=True))
