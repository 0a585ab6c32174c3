"""Drafts for speculative decoding. Their files carry keys of the model that they draft for, even its model_type."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from xqajit.errors import SpecError
from xqajit.models.config import BY_FLAGS, MOST_LAYERS, Config
from xqajit.models.families import DRAFT_HEAD
from xqajit.models.family import Family
from xqajit.models.layer import Layer
from xqajit.models.layer_types import SLIDING

Keys = dict[str, Any]

_LLAMA_HEAD = re.compile(r"LlamaForCausalLMEagle3?|(Eagle3?|Peagle)(Llama|MiniMaxM2|Qwen2_5vl|Qwen3vl)ForCausalLM")
_EAGLE = re.compile("eagle", re.IGNORECASE)
_BY_BLOCKS = re.compile("dflash|dspark|domino|(?<!e)xpress|lilicorr", re.IGNORECASE)
_KNOWN_LAYERS = ("llama", "qwen3")


def unpack(config: Keys) -> Keys:
    """The library speculators keeps the layers in a part of their own."""
    packed, algorithm = Config("speculators", config), config.get("speculators_model_type")
    if algorithm is None:
        return config
    keys = {"model_type": "llama", "num_hidden_layers": 1, **packed.part("transformer_layer_config").values}
    if packed.flag("sliding_window_non_causal", algorithm == "dflash2"):
        keys["is_causal"] = False
    # A multi-token predictor is a layer of its target's family.
    return keys if algorithm == "mtp" else keys | {"spec_config": {"algorithm": algorithm}}


def read_draft(config: Keys) -> tuple[Keys, Family] | None:
    """Returns the keys and the family of a draft's layers. None for a model that is read by its model_type."""
    draft, layers = Config("draft", config), config.get("model_type")
    classes = [*map(str, config["architectures"])] if isinstance(config.get("architectures"), list) else []
    algorithm = draft.part("spec_config", {}).get("algorithm")  # SpecForge's
    names = " ".join([*classes, str(algorithm or "")]).strip()
    if _BY_BLOCKS.search(names) or (draft.get("dflash_config") and layers in _KNOWN_LAYERS):
        return _by_blocks(draft, names)
    if any(map(_LLAMA_HEAD.fullmatch, classes)):
        return _eagle(draft, "llama")
    if not _EAGLE.search(names) and (algorithm or "DraftModel" in names):
        raise _unknown(draft, names)
    marked = "draft_vocab_size" in config or "eagle_config" in config or _EAGLE.search(names)
    return _eagle(draft, layers) if marked and layers in _KNOWN_LAYERS else None


def _eagle(head: Config, layers: str) -> tuple[Keys, Family]:
    _require_plain_attention(head, is_causal=True)
    return _with_windows(head) | {"model_type": layers}, replace(DRAFT_HEAD, qk_norm=layers == "qwen3")


def _by_blocks(draft: Config, names: str) -> tuple[Keys, Family]:
    """DFlash and its kin have Qwen3's layers, and draft a block of tokens at once."""
    if draft.get("model_type") not in _KNOWN_LAYERS:
        raise _unknown(draft, names)
    own = draft.part("dflash_config", {})
    causal = draft.part("attention_config", {}).flag("is_causal", own.flag("causal", None))
    causal = draft.flag("is_causal", causal)
    _require_plain_attention(draft, is_causal=causal)
    for key in ("attention_mode", "attention_modes"):  # SpecForge also has recurrent and latent layers
        modes = own.get(key, [])
        if any(mode not in ("gqa", "mha") for mode in (modes if isinstance(modes, list) else [modes])):
            raise draft.refusal(f"dflash_config.{key}", modes)
    types = draft.get("layer_types")
    changes = {"sliding_window": own.count("swa_window_size", draft.get("sliding_window"))}
    if own.flag("use_swa"):
        changes |= {"use_sliding_window": True, "sliding_window": draft.changed(changes).count("sliding_window")}
        if not (isinstance(types, list) and SLIDING in types):  # every layer then has the window
            changes["layer_types"], causal = None, bool(causal)
    keys = {key: value for key, value in _with_windows(draft.changed(changes)).items() if key != "is_causal"}
    return keys | {"model_type": "qwen3"}, replace(DRAFT_HEAD, qk_norm=True, quirk=partial(_causality, stated=causal))


def _causality(config: Config, index: int, layer: Layer, *, stated: bool | None) -> Keys:
    return {"causal": bool(layer.window) if stated is None else stated}


def _require_plain_attention(draft: Config, is_causal: bool | None) -> None:
    for key, value in draft.part("attention_config", {}).values.items():  # SpecForge's
        if value not in (None, {"type": "gqa", "is_causal": is_causal}.get(key, False)):
            raise draft.refusal(f"attention_config.{key}", value)


def _with_windows(draft: Config) -> Keys:
    """Returns the keys with layer_types spelt out, since a class would go by the target's max_window_layers."""
    count, types = draft.count("num_hidden_layers", 1, highest=MOST_LAYERS), draft.get("layer_types")
    switch = draft.flag("use_sliding_window", None)
    if isinstance(types, list):
        types = types[:count]  # some list the layers of their target
    elif switch and draft.get("sliding_window"):
        types = [SLIDING] * count
    elif switch is None and draft.get("sliding_window"):
        raise SpecError(
            f"this draft head has sliding_window={draft.get('sliding_window')!r}, which it may only have copied from "
            "its target; add use_sliding_window to the config, as true or false"
        )
    return {**draft.values, "num_hidden_layers": count, "layer_types": types}


def _unknown(draft: Config, names: str) -> SpecError:
    return SpecError(
        f"xqajit does not know the draft {names!r:.100} with layers of model_type={draft.get('model_type')!r:.100}, "
        f"and its attention is not guessed; {BY_FLAGS}"
    )
