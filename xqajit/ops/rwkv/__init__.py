from xqajit.ops.rwkv.spec import RwkvSpec

__all__ = ["RwkvSpec"]
