from functools import cache

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.prefixes.layout import MOST_MEMBER_QUERIES, Sharers
from xqajit.ops.prefixes.spec import FindPrefixesSpec
from xqajit.runtime.params import Block, Params, member
from xqajit.runtime.view import View

MOST_SEQUENCES = 4096  # They fit in the shared memory of every chip. Later ones join no group.
SHORTEST_PREFIX = 128  # This is one tile of the prefix pass.
GROUP_COST = 256  # Loading a group's queries and storing its results takes as long as reading this many tokens.
RESOLUTION = 64  # A fork within one part in this many of the depth of the fork above it may be passed over.
_THREADS, _SHARED_BYTES = 1024, 24 * MOST_SEQUENCES + 8


class Search(Block):
    page_table: View = member("const int*")
    table_stride: int = member("i64")
    page_size: int = member("u32")
    capacity: int = member("u32")
    entries: int = member("u32")


@cache
def plan(_spec: FindPrefixesSpec, _arch: Arch) -> Plan:
    context = {
        "most_sequences": MOST_SEQUENCES,
        "most_member_queries": MOST_MEMBER_QUERIES,
        "shortest_prefix": SHORTEST_PREFIX,
        "group_cost": GROUP_COST,
        "resolution": RESOLUTION,
        "shared_bytes": _SHARED_BYTES,
    }
    return Plan("prefixes/find.cu", "xqajit_find_prefixes", Params(Sharers, Search), _THREADS, context, _SHARED_BYTES)
