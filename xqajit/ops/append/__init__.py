from xqajit.ops.append.spec import AppendMlaSpec, AppendSpec

__all__ = ["AppendMlaSpec", "AppendSpec"]
