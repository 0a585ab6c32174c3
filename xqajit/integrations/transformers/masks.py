"""Turns transformers' mask rules into lengths and a window where it can, without reading the device."""

from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, ClassVar, NoReturn

import torch
from torch import Tensor
from transformers import masking_utils

from xqajit.errors import InputError


class _MaskMisused(InputError, AttributeError):
    """Also an AttributeError, for code that only asks whether the mask has a tensor's methods."""


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise _MaskMisused(
        'this model computes with its attention mask itself, so attn_implementation="xqajit" cannot serve it; '
        'load it with attn_implementation="eager"'
    )


@dataclass(frozen=True, eq=False)
class Visible:
    """Which keys each query sees. It travels in place of the mask, from `describe_mask` to every layer.

    It is no tensor on purpose. A model that computes attention by itself, or edits its mask, would misread any
    tensor that we could give it; this makes it stop.
    """

    dense: Tensor | None = None  # boolean [B, 1, S, Skv]
    seq_lens: Tensor | None = None  # or causal, with the queries last among this many keys
    window: int | None = None
    whole_cache: bool = False  # seq_lens is known to be the number of keys

    ndim = 4  # what transformers asks, to tell a finished mask from a padding mask

    def as_dense(self, queries: int, keys: int) -> Tensor | None:
        if self.seq_lens is None:
            return self.dense
        device = self.seq_lens.device
        position = self.seq_lens.view(-1, 1, 1, 1) + torch.arange(-queries, 0, device=device).unsqueeze(1)
        age = position - torch.arange(keys, device=device)
        return (age >= 0) & (age < (self.window or keys))

    def contiguous(self) -> "Visible":
        """Some releases' generate() asks this of a static cache's mask."""
        return self

    __getattr__ = __getitem__ = __lt__ = __invert__ = __add__ = _refuse
    __torch_function__: ClassVar[Any] = classmethod(_refuse)


def describe_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Tensor | Visible | None = None,
    **options: Any,
) -> Visible:
    """The mask interface. A padding mask is on the device, so even one of all ones gives a dense mask."""
    if isinstance(attention_mask, Visible):  # generate() prepares a static cache's mask ahead of the model
        return attention_mask
    if attention_mask is None and mask_function is masking_utils.bidirectional_mask_function:
        return Visible()
    window = _window(mask_function, options.get("local_size"), q_length, q_offset) if attention_mask is None else 0
    if window != 0:
        # A static cache's offset is a tensor, which the cache advances in place before the layers attend.
        length = q_offset + q_length - kv_offset
        seq_lens = torch.zeros(batch_size, dtype=torch.int32, device=options.get("device")).add_(length)
        whole_cache = not isinstance(length, Tensor) and length == kv_length
        return Visible(seq_lens=seq_lens, window=window, whole_cache=whole_cache)
    options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    sizes: tuple[Any, ...] = batch_size, q_length, kv_length, q_offset, kv_offset, mask_function, attention_mask
    return Visible(dense=masking_utils.sdpa_mask(*sizes, **options))


def _window(rule: Callable[..., Any], size: int | None, queries: int, position: int | Tensor) -> int | None:
    """Returns the window of an unpadded causal rule, None if it has none, or 0 for any other rule."""
    if rule is masking_utils.causal_mask_function:
        return None
    if not size or torch.compiler.is_compiling():  # the compiler cannot look into closures
        return 0
    if _same_rule(rule, masking_utils.sliding_window_causal_mask_function(size)):
        return size
    chunked = _same_rule(rule, masking_utils.chunked_causal_mask_function(size, torch.empty(0)))
    return position % size + 1 if chunked and queries == 1 and isinstance(position, int) else 0


def _same_rule(given: Any, known: Any) -> bool:
    """Rules are nested closures. The only tensor in a known one is the left padding, of which there is none."""
    if isinstance(known, FunctionType):
        return getattr(given, "__code__", None) is known.__code__ and _same_rule(_captured(given), _captured(known))
    if isinstance(known, tuple):
        return isinstance(given, tuple) and len(given) == len(known) and all(map(_same_rule, given, known))
    return type(given) is type(known) and (isinstance(known, Tensor) or given == known)


def _captured(function: FunctionType) -> tuple[Any, ...]:
    return tuple(cell.cell_contents for cell in function.__closure__ or ())
