"""Finds the requests that share a prefix."""

from xqajit.jit.op import Op, register
from xqajit.ops.prefixes.call import find_prefixes
from xqajit.ops.prefixes.cases import cases
from xqajit.ops.prefixes.plan import plan
from xqajit.ops.prefixes.spec import FindPrefixesSpec

__all__ = ["FindPrefixesSpec", "find_prefixes"]

register(Op(FindPrefixesSpec, plan, find_prefixes, cases))
