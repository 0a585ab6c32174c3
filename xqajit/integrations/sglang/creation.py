"""Makes the backend in a scheduler, and tells the parts of SGLang that its model needs about it."""

from typing import Any

from sglang.srt.layers.attention.attention_registry import HYBRID_GDN_SM100_BACKENDS

from xqajit.integrations.sglang import NAME
from xqajit.integrations.sglang.backend import XqajitBackend


def create_backend(runner: Any) -> XqajitBackend:
    HYBRID_GDN_SM100_BACKENDS.add(NAME)
    if runner.use_mla_backend:
        _offer_to_mla(runner.model_config.hf_text_config)
    if runner.is_draft_worker:
        from xqajit.integrations.sglang.drafts import offer_to_drafters

        offer_to_drafters()
    return XqajitBackend(runner)


def _offer_to_mla(config: Any) -> None:
    """A model then chooses between absorbed and expanded heads as it does for FlashAttention 3."""
    from sglang.srt.models.deepseek_common import attention_backend_handler as handlers
    from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS as TAKE_PARTS

    handlers.AttentionBackendRegistry.register(NAME, handlers.handle_attention_fa3)
    # A query in two parts saves joining them, but SGLang applies Mistral's scale by position only to a joined one.
    if NAME not in TAKE_PARTS and not getattr(config, "llama_4_scaling", None):
        TAKE_PARTS.append(NAME)
