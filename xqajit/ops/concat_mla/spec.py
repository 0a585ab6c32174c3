from dataclasses import dataclass
from typing import ClassVar

from xqajit.jit.spec import Spec


@dataclass(frozen=True)
class ConcatMlaSpec(Spec):
    """The kernel of `concat_mla_k`. It moves bytes, so one serves every type and shape."""

    op: ClassVar[str] = "concat_mla_k"
