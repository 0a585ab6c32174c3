"""One plan on the GPU: checked, then timed beside the planner's. It runs in a child process, which a failure ends."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from xqajit import dtypes
from xqajit.errors import Error
from xqajit.jit.engine import Engine
from xqajit.jit.op import op_of
from xqajit.ops.attention.spec import AttentionSpec
from xqajit.ops.cases import TOLERANCE, poison, relative_error
from xqajit.ops.recurrent.cases import recurrent_error
from xqajit.runtime.arguments import ArrayGroup
from xqajit.runtime.cupy_import import import_cupy
from xqajit.sweep.mirror import MirrorEngine
from xqajit.tuning.batches import Batch, host_arguments, typical_batches
from xqajit.tuning.candidates import Tunable
from xqajit.tuning.timing import Replay, seconds_per_call

_COMPARED_ROWS = 1024
_FP8 = [dtypes.NUMPY[name] for name in dtypes.FP8]


class WrongResult(Error):
    """A plan gave a wrong result.

    That ends the process too, since the plan may have damaged memory that the next one would read.
    """


@dataclass(frozen=True)
class Trial:
    planned: Tunable
    candidate: Tunable
    device: int
    cache_dir: str | None


def run_trial(trial: Trial) -> dict[str, tuple[float, float]]:
    """For each batch, the seconds of a call with the planner's plan and with the candidate."""
    stream, engine = _start(trial.device), _engine_with(trial.candidate, trial.device, trial.cache_dir)
    _check_against_float64(engine, trial.planned)
    with stream:
        batches = _load(stream, trial.planned, trial.device, trial.cache_dir)
        return {batch.name: batch.compare(engine) for batch in batches}


@cache
def _start(device: int) -> Any:
    logging.getLogger("xqajit").setLevel(logging.ERROR)  # or each child repeats what the first has said
    cuda = import_cupy().cuda
    cuda.Device(device).use()
    return cuda.Stream(non_blocking=True)


def _engine_with(entry: Tunable, device: int, cache_dir: str | None) -> Engine:
    """The plan is applied as it will be in service, so a call makes the same launches."""
    with NamedTemporaryFile("w", suffix=".toml") as file:
        print(entry.manifest_entry(), _for_cupy(entry).manifest_entry(), sep="\n", file=file, flush=True)
        return MirrorEngine(cache_dir, tuned=file.name, device=device)


def _for_cupy(spec: Tunable) -> Tunable:
    """CuPy has no fp8, and an output of uint8 stands for e4m3."""
    if not isinstance(spec, AttentionSpec):
        return spec
    changes: dict[str, Any] = {"out_dtype": "float8_e4m3"} if spec.shape().out_dtype in dtypes.FP8 else {}
    return replace(spec, **changes)


def _check_against_float64(engine: Engine, spec: Tunable) -> None:
    kernel = engine.kernel(spec)
    for case in op_of(spec).cases(spec):
        if not (error := case.error(kernel(**case.arguments), case.arguments)) <= case.tolerance:
            raise WrongResult(f"the case '{case.name}' is off by {error:.2g} from float64")


class _LoadedBatch:
    """A batch on the GPU, with the planner's result. float64 would take minutes for it, and longer for each plan."""

    def __init__(self, engine: Engine, stream: Any, planned: Tunable, batch: Batch) -> None:
        self.name, self._stream, self._spec = batch.name, stream, _for_cupy(planned)
        if isinstance(self._spec, AttentionSpec):
            self._spec = replace(self._spec, max_q_len=batch.queries)
        l2_bytes = import_cupy().cuda.Device().attributes["L2CacheSize"]
        arguments, turns = host_arguments(self._spec, batch, l2_bytes)
        self._turns = [{name: _upload(value) for name, value in arguments.items()} for _ in range(turns)]
        out = arguments.get("out")  # a recurrence allocates its result
        self._unwritten = None if out is None else poison(out.shape, out.dtype)
        self._dtype = dtypes.NUMPY[planned.fields()["dtype"]] if out is None else out.dtype
        self._planned_rows = self._rows(calls := self._calls(engine))
        self._planned = Replay(calls, stream)

    def compare(self, engine: Engine) -> tuple[float, float]:
        calls = self._calls(engine)
        rows = self._rows(calls), self._planned_rows
        error = max(map(relative_error, *rows)) if isinstance(self._spec, AttentionSpec) else recurrent_error(*rows)
        if not error <= 2 * TOLERANCE[dtypes.name_of(self._dtype)]:  # each may err by one
            raise WrongResult(f"on the batch '{self.name}' it is off by {error:.2g} from the planner's plan")
        planned, own = seconds_per_call([self._planned, Replay(calls, self._stream)], self._stream)
        return planned, own

    def _calls(self, engine: Engine) -> list[Callable[[], object]]:
        kernel = engine.kernel(self._spec)
        return [partial(kernel, **arguments) for arguments in self._turns]

    def _rows(self, calls: list[Callable[[], object]]) -> np.ndarray:
        """Returns a sample of the first call's result."""
        if self._unwritten is not None:
            self._turns[0]["out"].set(self._unwritten.view(self._turns[0]["out"].dtype))
        out: Any = calls[0]()
        rows = out.get().view(self._dtype).reshape(-1, out.shape[-1])
        sample = rows[np.random.default_rng(0).integers(len(rows), size=_COMPARED_ROWS)].astype(np.float64)
        if not np.isfinite(sample).all():
            raise WrongResult(f"on the batch '{self.name}' its result is not finite")
        return sample


@lru_cache(maxsize=1)
def _load(stream: Any, planned: Tunable, device: int, cache_dir: str | None) -> list[_LoadedBatch]:
    engine = _engine_with(planned, device, cache_dir)
    return [_LoadedBatch(engine, stream, planned, batch) for batch in typical_batches(planned)]


def _upload(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_upload, value))
    if isinstance(value, ArrayGroup):
        return value.with_members(**{name: _upload(each) for name, each in value.members().items()})
    if not isinstance(value, np.ndarray):
        return value
    host = np.ascontiguousarray(value.view(np.uint8) if value.dtype in _FP8 else value)
    device = import_cupy().empty(host.shape, host.dtype)
    device.set(host)
    import_cupy().cuda.get_current_stream().synchronize()  # before `host` is freed
    return device
