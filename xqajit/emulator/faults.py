"""Faults as instructions raise them, before the scheduler adds where they happened."""


class Fault(Exception):
    """Undefined behaviour. `thread` is the one at fault, and `pc` the instruction, where the raiser knows them."""

    def __init__(self, kind: str, detail: str, thread: int | None = None, pc: int | None = None) -> None:
        super().__init__(f"{kind}: {detail}")
        self.thread = None if thread is None else int(thread)
        self.pc = pc


class Unsupported(Fault):
    """PTX that the emulator does not model."""

    def __init__(self, what: str) -> None:
        super().__init__("unsupported PTX", f"{what} is not modelled")
