"""Groups a call's queries into requests, and checks the arrays that share their leading axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.ops import checks
from xqajit.ops.attention.blocks import Drafts
from xqajit.ops.attention.shape import MOST_DRAFT_TOKENS
from xqajit.ops.attention.spec import MOST_QUERIES
from xqajit.ops.runs import ceil_div
from xqajit.runtime.counts import maximum, minimum
from xqajit.runtime.view import View, array


@dataclass(frozen=True)
class Queries:
    leading: tuple[int, ...]  # These are q's axes before the heads.
    sequences: int
    most: int  # No sequence has more queries.
    offsets: View | None = None
    beam_width: int = 1

    @property
    def requests(self) -> int:
        return self.sequences // self.beam_width

    def in_beams(self, width: int) -> "Queries":
        return replace(self, beam_width=width)

    def strides(self, view: View | None, *, heads: bool = True) -> tuple[int, int, int]:
        """Gives the view's strides over requests, their queries (or beams) and heads."""
        if view is None:
            return 0, 0, 0
        first, head = view.strides[0], view.strides[len(self.leading)] if heads else 0
        if self.offsets:
            return 0, first, head
        if self.beam_width > 1:
            return first * self.beam_width, first, head
        return first, view.strides[1] if len(self.leading) == 2 else 0, head

    def like(self, name: str, value: object, types: Sequence[str], *trailing: int, written: bool = False) -> View:
        return array(name, value, types, (*self.leading, *trailing), written=written)

    def drafts(self, value: object, positions: str = "depth") -> Drafts | None:
        by_index = checks.choice("draft_positions", positions, ("depth", "index")) == "index"
        if value is None:
            return None
        if isinstance(value, View) and value.dtype == "bool":
            raise InputError("draft_mask has type bool; pass xqajit.pack_mask(draft_mask), which packs it into words")
        if self.most > MOST_DRAFT_TOKENS:
            raise InputError(f"draft_mask covers at most {MOST_DRAFT_TOKENS} query tokens, and there are {self.most}")
        mask = self.like("draft_mask", value, ("uint32", "int32"), ceil_div(self.most, 32))
        return Drafts(draft_mask=mask, draft_strides=self.strides(mask, heads=False), drafts_by_index=by_index)

    def output(self, call: Call, out: object, types: Sequence[str], *trailing: int) -> View:
        """Checks `out`, or allocates it in the first of the types."""
        if out is None:
            return call.empty("out", (*self.leading, *trailing), types[0])
        return self.like("out", out, types, *trailing, written=True)


def log_sum_exp(call: Call, lse: object, return_lse: object, shape: Sequence[int]) -> View | None:
    """The caller's buffer may have any strides, since other libraries put the heads first."""
    wanted = checks.flag("return_lse", return_lse)
    if lse is None:
        return call.empty("lse", shape, "float32") if wanted else None
    return array("lse", lse, ["float32"], shape, written=True, any_strides=True)


def group_queries(q: View, q_offsets: object, max_q_len: object, draft_mask: object = None) -> Queries:
    if q_offsets is None:
        if max_q_len is not None:
            raise InputError("max_q_len is only for q_offsets; without them, q's shape gives the count")
        if q.ndim not in (3, 4):
            raise InputError(
                f"q has shape {list(q.shape)}; it must be [batch, heads, size] or [batch, tokens, heads, size]"
            )
        return Queries(q.shape[:-2], q.shape[0], q.shape[1] if q.ndim == 4 else 1)
    if q.ndim != 3:
        raise InputError(f"q has shape {list(q.shape)}; with q_offsets it must be [tokens, heads, size]")
    offsets = array("q_offsets", q_offsets, ["int32"], ["batch + 1"])
    if not offsets.size:
        raise InputError("q_offsets is empty; it must have one entry more than the batch")
    most = _implied_bound(q.shape[0], draft_mask) if max_q_len is None else max_q_len
    return Queries(q.shape[:1], offsets.size - 1, checks.integer("max_q_len", most, 0, MOST_QUERIES), offsets)


def _implied_bound(tokens: int, draft_mask: object) -> int:
    """One sequence may have all the tokens, or as many as a draft mask has bits for."""
    if not isinstance(draft_mask, View) or not draft_mask.ndim:
        return minimum(tokens, MOST_QUERIES)
    bits = 32 * max(1, draft_mask.shape[-1])
    return minimum(maximum(tokens, bits - 31), bits)  # The bound then needs exactly the mask's words.


def refuse_without_positions(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name} needs the queries' positions, and with causal=False they have none")
