"""After `register()`, a transformers model loaded with attn_implementation="xqajit" attends on our kernels.

torch is imported on first use, since `xqajit warm --for transformers` needs none.
"""

from typing import Any

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.engine import Engine

NAME = "xqajit"
BATCHING_NAME = "xqajit_flash"  # continuous batching hands offsets in place of a mask only to a name with "flash"


def register(engine: Engine | None = None) -> None:
    """Registers the attention implementation "xqajit" with transformers.

    A later call changes the engine, for models that are already loaded too.
    """
    from transformers import AttentionInterface, AttentionMaskInterface

    from xqajit.integrations.transformers.attention import Attention
    from xqajit.integrations.transformers.masks import describe_mask

    for name in (NAME, BATCHING_NAME):
        AttentionInterface.register(name, Attention(engine))
        AttentionMaskInterface.register(name, describe_mask)


def enable_batching(model: Any) -> None:
    """Lets this model's `generate_batch` run on our kernels. `model.set_attn_implementation("xqajit")` undoes it."""
    decoder = model.config.get_text_config()
    if decoder._attn_implementation not in (NAME, BATCHING_NAME):
        raise InputError(
            f"the model has attn_implementation={decoder._attn_implementation!r}; "
            f'call register(), and load it with attn_implementation="{NAME}"'
        )
    if dtypes.name_of(model.dtype) not in dtypes.HALVES:
        raise InputError(f"the model has dtype={model.dtype}; continuous batching needs float16 or bfloat16")
    # set_attn_implementation would look for a FlashAttention package of this name. A dict spares a vision tower.
    for config in (model.config, decoder):
        config._attn_implementation = {"": BATCHING_NAME}
