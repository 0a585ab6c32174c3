"""Counts the work that a call leaves to torch."""

from torch.utils._python_dispatch import TorchDispatchMode


class TorchKernels(TorchDispatchMode):
    """Names the operators that would be a launch on a GPU."""

    def __enter__(self):
        super().__enter__()
        self.names = []
        return self.names

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view and "empty" not in op.name():
            self.names.append(op.name())
        return op(*args, **kwargs or {})
