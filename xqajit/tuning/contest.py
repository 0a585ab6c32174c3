"""One kernel's plans against each other."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from statistics import geometric_mean

from xqajit.jit.arch import Arch
from xqajit.jit.batch import build_all
from xqajit.jit.supply import Supply
from xqajit.sweep.isolation import Crash, isolated
from xqajit.tuning.candidates import Tunable, candidates, planned_kernel

LEAST_GAIN = 1.02  # less may be noise


@dataclass(frozen=True)
class Outcome:
    spec: Tunable
    seconds: dict[str, tuple[float, float]] = field(default_factory=dict)  # by batch: the planner's, and its own
    failure: str | None = None

    @property
    def gains(self) -> dict[str, float]:
        return {batch: planned / own for batch, (planned, own) in self.seconds.items()}

    @property
    def gain(self) -> float:
        return geometric_mean(self.gains.values())


@dataclass(frozen=True)
class Contest:
    arch: Arch
    device: int
    cache_dir: str | None
    jobs: int
    timeout: float

    def entrants(self, planned: Tunable, most: int) -> tuple[list[Tunable], list[Outcome]]:
        """Returns the planner's plan and compiled candidates without a stack frame, `most` in all; and those that
        failed.
        """
        supply, waiting = Supply(self.cache_dir), candidates(planned, self.arch)
        entrants, failed = [planned], list[Outcome]()
        while specs := list(islice(waiting, most - len(entrants) - len(failed))):
            compiled = build_all(supply, [(planned_kernel(spec), self.arch) for spec in specs], self.jobs)
            for spec, built in zip(specs, compiled, strict=True):
                if built.failure:
                    failed.append(Outcome(spec, failure=built.failure))
                elif not built.stack_bytes:
                    entrants.append(spec)
        return entrants, failed

    def run(self, entrants: list[Tunable]) -> Iterator[Outcome]:
        """The first entrant is the planner's. If it fails, there is nothing to compare the others with."""
        from xqajit.tuning.trial import Trial, run_trial  # the driver's bindings take a while to import

        trials = [Trial(entrants[0], spec, self.device, self.cache_dir) for spec in entrants]
        with closing(isolated(run_trial, trials, lambda _: self.timeout)) as results:
            for spec, result in zip(entrants, results, strict=True):
                yield Outcome(spec, failure=result.reason) if isinstance(result, Crash) else Outcome(spec, result)
                if spec == entrants[0] and isinstance(result, Crash):
                    return


def winner(outcomes: list[Outcome]) -> Outcome:
    """The first outcome is the planner's, which stays unless another is clearly faster."""
    faster = [outcome for outcome in outcomes[1:] if not outcome.failure and outcome.gain >= LEAST_GAIN]
    return max(faster, key=lambda outcome: outcome.gain, default=outcomes[0])
