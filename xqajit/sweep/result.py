"""What the sweep learns about a kernel."""

import math
from dataclasses import dataclass, field
from typing import Any

from xqajit.jit.batch import Built

# A case's error is infinite for all of these.
_NO_FINITE_ERROR = (
    "the result has a wrong shape, or a NaN or an infinity where none belongs, "
    "or another output is wrong, such as the log-sum-exp, a cache, a state or a list of slots"
)


@dataclass(frozen=True)
class CaseResult:
    name: str
    tolerance: float
    bytes_moved: int
    error: float | None = None  # of the worst row; None where the call raised
    fault: str | None = None
    seconds: float | None = None  # on a GPU

    @property
    def failure(self) -> str | None:
        if self.error is None:
            return f"{self.name}: {self.fault}"
        if not math.isfinite(self.error):
            return f"{self.name}: {_NO_FINITE_ERROR}"
        if self.error > self.tolerance:
            return f"{self.name}: a row's relative error is {self.error:.2g}, and {self.tolerance:g} is allowed"
        return None


@dataclass
class Result:
    built: Built
    command: str  # which checks this kernel alone
    ran_on: str | None = None  # "gpu" or "emulator"
    cases: list[CaseResult] = field(default_factory=list)
    fault: str | None = None  # of the worker as a whole

    @property
    def failures(self) -> list[str]:
        found = [text for text in (self.built.failure, *(case.failure for case in self.cases), self.fault) if text]
        return found if found or self.cases else ["the op has no case for this kernel"]

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def error(self) -> float | None:
        """Returns the largest error, or None unless every case gave a number."""
        errors = [case.error for case in self.cases if case.error is not None and math.isfinite(case.error)]
        return max(errors) if errors and len(errors) == len(self.cases) else None

    @property
    def microseconds(self) -> float | None:
        timed = self._timed_case()
        return timed.seconds * 1e6 if timed and timed.seconds else None

    @property
    def gigabytes_per_second(self) -> float | None:
        timed = self._timed_case()
        return timed.bytes_moved / timed.seconds / 1e9 if timed and timed.seconds else None

    def _timed_case(self) -> CaseResult | None:
        return max((case for case in self.cases if case.seconds), key=lambda case: case.bytes_moved, default=None)

    def as_json(self) -> dict[str, Any]:
        names = ("ok", "error", "ran_on", "microseconds", "gigabytes_per_second", "command")
        own = {name: getattr(self, name) for name in names}
        return self.built.as_json() | own | {"cases": len(self.cases), "failure": "\n".join(self.failures) or None}
