from xqajit.ops.concat_mla.spec import ConcatMlaSpec

__all__ = ["ConcatMlaSpec"]
