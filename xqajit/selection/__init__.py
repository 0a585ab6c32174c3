"""Which kernels a command is about: from flags, models, manifests and ONNX files to specs."""

from xqajit.selection.manifest import read_manifest
from xqajit.selection.request import Request

__all__ = ["Request", "read_manifest"]
