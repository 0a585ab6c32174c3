"""After `register()`, a transformers model loaded with attn_implementation="xqajit" attends on our kernels.

torch is imported on first use, since `xqajit warm --for transformers` needs none.
"""

from typing import Any

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.integrations.transformers.names import BATCHING_NAME, NAME
from xqajit.jit.engine import Engine


def register(engine: Engine | None = None) -> None:
    """Registers the attention implementation "xqajit" with transformers.

    A later call changes the engine, for models that are already loaded too.
    """
    from transformers import AttentionInterface, AttentionMaskInterface

    from xqajit.integrations.transformers.attention import Attention
    from xqajit.integrations.transformers.masks import describe_mask
    from xqajit.integrations.transformers.recurrent import serve_new_models

    for name in (NAME, BATCHING_NAME):
        AttentionInterface.register(name, Attention(engine))
        AttentionMaskInterface.register(name, describe_mask)
    serve_new_models(engine)


def enable_recurrences(model: Any) -> None:
    """Runs the recurrent layers of a model that was loaded with another attention implementation on our kernels.

    Call it after `model.set_attn_implementation("xqajit")`. A model that was loaded with that name needs no call.
    """
    from xqajit.integrations.transformers.recurrent import route_layers

    _require_ours(model.config.get_text_config())
    route_layers(model, model.config)


def enable_batching(model: Any) -> None:
    """Lets this model's `generate_batch` run on our kernels. `model.set_attn_implementation("xqajit")` undoes it."""
    decoder = model.config.get_text_config()
    _require_ours(decoder)
    if dtypes.name_of(model.dtype) not in dtypes.HALVES:
        raise InputError(f"the model has dtype={model.dtype}; continuous batching needs float16 or bfloat16")
    # set_attn_implementation would look for a FlashAttention package of this name. A dict spares a vision tower.
    for config in (model.config, decoder):
        config._attn_implementation = {"": BATCHING_NAME}


def _require_ours(decoder: Any) -> None:
    if decoder._attn_implementation not in (NAME, BATCHING_NAME):
        raise InputError(
            f"the model has attn_implementation={decoder._attn_implementation!r}; "
            f'call register(), and load it with attn_implementation="{NAME}"'
        )
