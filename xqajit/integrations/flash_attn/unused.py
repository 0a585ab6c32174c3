"""Keys before a sequence's start, and queries after its end. Both are left out by new tables, and nothing moves."""

from dataclasses import replace

import torch
from torch import Tensor

from xqajit.errors import InputError
from xqajit.integrations.flash_attn.arguments import Options, Tokens
from xqajit.integrations.flash_attn.attend import Result, attend
from xqajit.integrations.flash_attn.cache import Keys, in_pieces, with_table
from xqajit.integrations.stand_in_checks import as_tokens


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


def attend_with_used_queries(queries: Tokens, keys: Keys, options: Options, used: Tensor) -> Result:
    """Runs the attention call for the first `used` queries of each sequence. The other rows become zeros."""
    if queries.offsets is not None:
        return attend(*_without_unused(queries, keys, options, used))
    batch, count = leading = queries.x.shape[:2]
    qv, out = options.qv, options.out
    for name, x in ("qv", qv), ("out", out):
        if x is not None and x.shape[:2] != leading:
            raise InputError(f"{name} has shape {list(x.shape)}; it must start with {list(leading)}, as q does")
    packed = Tokens(
        queries.x.flatten(0, 1), torch.arange(batch + 1, dtype=used.dtype, device=used.device) * count, count
    )
    options = replace(
        options, qv=None if qv is None else qv.flatten(0, 1), out=None if out is None else as_tokens(out, "seqused_q")
    )
    results = attend(*_without_unused(packed, keys, options, used))
    rows, *others = results if isinstance(results, tuple) else [results]
    out = rows.unflatten(0, leading) if out is None else out
    return (out, others[0].unflatten(1, leading).transpose(0, 1).contiguous(), *others[1:]) if others else out


def _without_unused(queries: Tokens, keys: Keys, options: Options, used: Tensor) -> tuple[Tokens, Keys, Options]:
    """Follows each sequence with one of length 0, which owns the unused queries and so gives zeros for them."""
    assert queries.offsets is not None
    if keys.offsets is None:
        keys = with_table(keys)
    if keys.table is not None and len(keys.table) != len(used):
        raise InputError(f"the keys have {len(keys.table)} rows, in k or in its table, for a batch of {len(used)}")
    lengths = keys.offsets.diff() if keys.lengths is None and keys.offsets is not None else keys.lengths
    assert lengths is not None
    offsets = _twice(queries.offsets)[:-1]
    valid = (used >= 0) & (used <= queries.offsets.diff()) & (queries.offsets[1:] <= len(queries.x))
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
