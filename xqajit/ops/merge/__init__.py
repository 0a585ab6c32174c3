from xqajit.ops.merge.spec import MergeSpec

__all__ = ["MergeSpec"]
