"""Wraps steps of SGLang's resolution of its arguments, in a server that has selected xqajit.

Each public function has the name of the step, and gets SGLang's own as `step`.
"""

from collections.abc import Callable
from typing import Any

from sglang.srt.arg_groups.model_override_base import attention_backends_of, model_config_of, resolving_view
from sglang.srt.arg_groups.overrides import declare_resolution

from xqajit.errors import SpecError
from xqajit.integrations.sglang import NAME
from xqajit.integrations.sglang.kernels import require_page_size
from xqajit.ops.attention.shape import MOST_DRAFT_TOKENS

Resolve = Callable[[Any], None]

# SGLang checks these models' backend against a list of its own names, for features that we have.
_LISTED_MODELS = "GptOss", "Gemma4", "Llama4", "Exaone"
_LISTED_BACKEND = "triton"
_DRAFTERS = None, "EAGLE", "EAGLE3", "STANDALONE", "NGRAM"
_CACHE_TYPES = "auto", "bf16", "bfloat16", "fp8_e4m3", "fp8_e5m2"
_NOT_SERVED = (
    *("enable_prefill_cp", "enable_kv_cache_sharding", "enable_two_batch_overlap", "enable_hisparse"),
    *("enable_unified_memory", "dllm_algorithm"),
)


def handle_model_specific_adjustments(arguments: Any, step: Resolve) -> None:
    architecture, *_ = model_config_of(arguments).hf_config.architectures
    _resolve(arguments, step, as_listed=architecture.startswith(_LISTED_MODELS))


def handle_speculative_decoding(arguments: Any, step: Resolve) -> None:
    """EAGLE's trees over pages of several tokens have such a list too."""
    is_eagle = str(resolving_view(arguments).speculative_algorithm).upper().startswith(("EAGLE", "NEXTN", "STANDALONE"))
    _resolve(arguments, step, as_listed=is_eagle)


def validate_training_free_loop(arguments: Any, step: Resolve) -> None:
    """This step is the last, so all settings are final. No weight has been loaded yet."""
    step(arguments)
    final = resolving_view(arguments)
    for wanted, given in zip(attention_backends_of(arguments), attention_backends_of(final), strict=True):
        if wanted == NAME != given:
            raise SpecError(f"SGLang runs this model or these settings only on its backend {given!r}, not on xqajit")
    for name in _NOT_SERVED:
        if getattr(final, name):
            raise SpecError(f"xqajit does not serve {_flag(name)}")
    _require(final, "dcp_size", (1,))
    _require(final, "speculative_algorithm", _DRAFTERS)
    _require(final, "kv_cache_dtype", _CACHE_TYPES)
    require_page_size(final.page_size)
    drafter = final.speculative_draft_attention_backend or attention_backends_of(final)[1]
    # An EAGLE3 model puts the window into its layer. Other drafters leave it to the backend.
    if final.speculative_draft_window_size and drafter == NAME and final.speculative_algorithm != "EAGLE3":
        raise SpecError("xqajit serves --speculative-draft-window-size only with EAGLE3")
    is_tree = final.speculative_algorithm == "NGRAM" or (final.speculative_eagle_topk or 1) > 1
    if is_tree and final.speculative_num_draft_tokens > MOST_DRAFT_TOKENS:
        raise SpecError(f"xqajit serves trees with --speculative-num-draft-tokens up to {MOST_DRAFT_TOKENS}")


def _resolve(arguments: Any, step: Resolve, as_listed: bool) -> None:
    """With `as_listed`, xqajit has the name of one of SGLang's backends while the step runs."""
    view = resolving_view(arguments)
    fields = "attention_backend", "prefill_attention_backend", "decode_attention_backend"
    ours = [name for name in fields if as_listed and getattr(view, name) == NAME]
    declare_resolution(arguments, NAME, **dict.fromkeys(ours, _LISTED_BACKEND))
    step(arguments)
    declare_resolution(arguments, NAME, **{name: NAME for name in ours if getattr(view, name) == _LISTED_BACKEND})


def _require(final: Any, name: str, served: tuple[Any, ...]) -> None:
    if (value := getattr(final, name)) not in served:
        choices = ", ".join(str(each) for each in served if each)
        raise SpecError(f"xqajit does not serve {_flag(name)} {value}; it takes {choices}")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
