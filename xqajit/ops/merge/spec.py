from dataclasses import dataclass
from typing import ClassVar

from xqajit import dtypes
from xqajit.jit.spec import Spec


@dataclass(frozen=True)
class MergeSpec(Spec):
    """The kernel of `merge_states`. Shapes and the number of parts are run-time values."""

    op: ClassVar[str] = "merge"
    dtype: str = "bfloat16"

    def __post_init__(self) -> None:
        self._dtype("dtype", dtypes.FLOATS)
