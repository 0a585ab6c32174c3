"""The size of the array that `find_prefixes` fills. templates/prefixes/layout.cuh names its parts."""

from xqajit.runtime.params import Block, member
from xqajit.runtime.view import View

MOST_MEMBER_QUERIES = 16  # A sequence with more is a prefill, whose own rows fill a wide row tile.


def prefix_entries(sequences: int) -> int:
    """Each sequence has room for a group's offset and length, its own membership, and its queries' places."""
    return 1 + sequences * (4 + 2 * MOST_MEMBER_QUERIES)


class Sharers(Block):
    """The sequences that may share a prefix, as both `find_prefixes` and the prefix pass read them."""

    prefixes: View = member("int*")
    sequences: int = member("u32")
    seq_lens: View | None = member("const int*")
    q_offsets: View | None = member("const int*")
    most_queries: int = member("u32")
