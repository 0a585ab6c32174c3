"""Rotary position embeddings."""

from xqajit.ops.rope.frequencies import Rope
from xqajit.ops.rope.spec import RopeSpec

__all__ = ["Rope", "RopeSpec"]
