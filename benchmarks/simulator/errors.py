"""The simulator's own error. A kernel's fault is an `xqajit.KernelFault`, as on the emulator."""

import xqajit


class SimulatorError(xqajit.Error):
    """The simulator lacks a tool, or cannot take a cubin or a launch."""
