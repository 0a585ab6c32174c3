"""Keys before a sequence's start, and queries after its end. Both are left out by new tables, and nothing moves."""

from dataclasses import replace

import torch
from torch import Tensor

from xqajit.integrations.flash_attn.arguments import Options, Tokens
from xqajit.integrations.flash_attn.cache import Keys, in_pieces, with_table


def without_left_padding(keys: Keys, pads: Tensor | None) -> Keys:
    """Returns sequences that start at `pads`. A start can be anywhere in a page, so each token becomes a page."""
    if pads is None or not keys.capacity or not len(pads):
        return keys
    tokens = in_pieces(with_table(keys), 1)
    assert tokens.table is not None and tokens.lengths is not None
    lengths, capacity = tokens.lengths, keys.capacity
    places = (pads[:, None] + torch.arange(capacity, device=pads.device)).clamp_(0, capacity - 1)
    valid = (pads >= 0) & (pads <= lengths) & (lengths <= capacity)
    # A length of 0 stays padding, whatever its start.
    return replace(
        tokens, lengths=torch.where(valid, lengths - pads, -lengths.abs()), table=tokens.table.gather(1, places)
    )


def without_unused_queries(queries: Tokens, keys: Keys, options: Options, used: Tensor) -> tuple[Tokens, Keys, Options]:
    """Follows each sequence with one of length 0, which owns the unused queries and so gives zeros for them."""
    assert queries.offsets is not None
    if keys.offsets is None:
        keys = with_table(keys)
    lengths = keys.offsets.diff() if keys.lengths is None and keys.offsets is not None else keys.lengths
    assert lengths is not None
    offsets = _twice(queries.offsets)[:-1]
    valid = (used >= 0) & (used <= queries.offsets.diff())
    offsets[1::2] = torch.where(valid, queries.offsets[:-1] + used, queries.offsets[1:])
    keys = replace(
        keys,
        lengths=torch.stack([torch.where(valid, lengths, -lengths.abs()), torch.zeros_like(lengths)], 1).flatten(),
        table=None if keys.table is None else _twice(keys.table),
        offsets=None if keys.offsets is None else _twice(keys.offsets)[1:],
    )
    rows = {name: getattr(options, name) for name in ("alibi_slopes", "q_descale", "k_descale", "v_descale")}
    doubled = {name: _twice(x) for name, x in rows.items() if isinstance(x, Tensor) and x.shape[:-1] == used.shape}
    return replace(queries, offsets=offsets), keys, replace(options, **doubled)  # type: ignore[arg-type]


def _twice(rows: Tensor) -> Tensor:
    return rows.repeat_interleave(2, 0)
