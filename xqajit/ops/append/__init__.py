"""Cache writes, with rotation and quantisation on the way."""

from xqajit.jit.op import Op, register
from xqajit.ops.append.call import append_kv, append_mla
from xqajit.ops.append.cases import kv_cases, mla_cases
from xqajit.ops.append.plan import plan_kv, plan_mla
from xqajit.ops.append.spec import AppendMlaSpec, AppendSpec

__all__ = ["AppendMlaSpec", "AppendSpec", "append_kv", "append_mla"]

register(Op(AppendSpec, plan_kv, append_kv, kv_cases))
register(Op(AppendMlaSpec, plan_mla, append_mla, mla_cases))
