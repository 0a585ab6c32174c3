from dataclasses import dataclass
from typing import ClassVar

from xqajit.jit.spec import Spec


@dataclass(frozen=True)
class FindPrefixesSpec(Spec):
    """The kernel of `find_prefixes`. It reads only the page table, so one serves every model."""

    op: ClassVar[str] = "find_prefixes"
