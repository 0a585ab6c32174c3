"""After `register()`, a transformers model loaded with attn_implementation="xqajit" attends on our kernels."""

from transformers import AttentionInterface, AttentionMaskInterface

from xqajit.integrations.transformers.attention import Attention
from xqajit.integrations.transformers.masks import describe_mask
from xqajit.jit.engine import Engine

NAME = "xqajit"


def register(engine: Engine | None = None) -> None:
    """A later call changes the engine, for models that are already loaded too."""
    AttentionInterface.register(NAME, Attention(engine))
    AttentionMaskInterface.register(NAME, describe_mask)
