"""What a call would launch, or how it is refused, for comparing two engines."""

import xqajit
from benchmarks.report.host_time import as_default
from xqajit.runtime.launcher import NO_WORKSPACE


class Recorder(xqajit.Engine):
    """An engine and its launcher, which compiles nothing and notes all that a launch is told."""

    sm_count = 132

    def __init__(self, arch="sm_90a"):
        super().__init__()
        self.arch, self.noted, self.bodies_run = arch, [], 0

    def _launcher_for(self, device):
        return self

    def _program_for(self, spec, arch):
        return spec

    def _run_body(self, *arguments):
        self.bodies_run += 1
        return super()._run_body(*arguments)

    def workspace(self, need, stream, kept):
        self.noted.append(need.size)
        return NO_WORKSPACE

    def ready(self, step, addresses, stream):
        views = [vars(view) for view in step.views]
        arguments = step.pointer_indices, step.scalars, [*step.tensor_maps]
        self.noted.append((step.program, step.grid, arguments, views, step.written))
        return lambda: None

    def outcome(self, call):
        self.noted = []
        with as_default(self):
            try:
                results = call()
            except xqajit.Error as error:
                return str(error)
        results = results if isinstance(results, tuple) else [results]
        return self.noted, [getattr(result, "shape", None) for result in results]
