"""Every error that xqajit raises on purpose."""


class Error(Exception):
    """All of xqajit's errors derive from this one."""


class SpecError(Error, ValueError):
    """A spec, an architecture or a model that xqajit cannot serve."""


class InputError(Error, ValueError):
    """An argument that a kernel cannot take."""


class CompileError(Error):
    """NVRTC rejected a kernel, or built one that would misbehave on a GPU."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(f"{message}\n{log}".rstrip())
        self.summary, self.log = message, log


class CacheMiss(Error):
    """A kernel is in no cache or bundle, and compiling is forbidden."""


class DeviceError(Error):
    """CuPy or the driver is missing, or refused a request."""


class KernelFault(Error):
    """The emulator saw a kernel do something that is undefined on a GPU."""
