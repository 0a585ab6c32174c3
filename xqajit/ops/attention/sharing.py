"""A call with shared prefixes has two kinds of kernel: the prefix pass, and those that carry on behind it."""

from dataclasses import dataclass, replace
from typing import Any, Self

from xqajit.errors import InputError, SpecError
from xqajit.ops.attention.queries import Queries
from xqajit.ops.attention.shape import GROUPS, AttentionShape, row_tile_for
from xqajit.ops.attention.spec import MOST_QUERIES, AttentionSpec
from xqajit.ops.prefixes.layout import MOST_MEMBER_QUERIES, prefix_entries
from xqajit.runtime.view import View, array

_NEEDED = {"beam_width": 1, "batch_invariant": False, "skip_softmax": False}


@dataclass(frozen=True, kw_only=True)
class SharingSpec(AttentionSpec):
    prefixes: bool = False
    prefix_pass: bool = False  # This kernel attends to the shared pages. A spec with `prefixes` builds it by itself.

    def for_prefix_pass(self) -> Self:
        return replace(self.untuned(), prefix_pass=True, max_q_len=1)

    def differences(self, wanted: Any) -> list[str]:
        """A kernel that can join a prefix also serves a call that has none."""
        return [name for name in super().differences(wanted) if name != "prefixes" or not self.prefixes]

    def _check_sharing(self) -> None:
        self._flag("prefixes")
        self._flag("prefix_pass")
        self._set("prefixes", self.prefixes or self.prefix_pass)
        if not self.prefixes:
            return
        fields = self.fields()
        if fields["page_size"] is None:
            raise SpecError("prefixes cannot go with page_size=None: sequences share only pages")
        for name, needed in _NEEDED.items():
            if fields.get(name, needed) != needed:
                raise SpecError(f"prefixes cannot go with {name}={fields[name]}")

    def _sharing(self, shape: AttentionShape) -> AttentionShape:
        if not self.prefix_pass:
            return replace(shape, joins_prefixes=self.prefixes)
        widest = row_tile_for(MOST_QUERIES, shape.value_size)
        # The launches that carry on add the sink, store the new tokens and round the result.
        left_out: dict[str, Any] = {"sinks": False, "new_dtype": None, "takes_beams": False}
        return replace(shape, tokens=GROUPS, row_tile=widest, out_dtype="float32", **left_out)


def checked_prefixes(value: object, queries: Queries, batch_invariant: bool) -> View | None:
    if value is None:
        return None
    if batch_invariant:
        raise InputError("prefixes cannot go with batch_invariant: a sequence's bits would depend on its group")
    prefixes, entries = array("prefixes", value, ["int32"], ["entries"]), prefix_entries(queries.sequences)
    if prefixes.size != entries:
        raise InputError(
            f"prefixes has {prefixes.size} entries; find_prefixes gives {entries} for a batch of {queries.sequences}"
        )
    return prefixes


def rows_can_share(queries: Queries, group: int, value_size: int) -> bool:
    """Whether the batch may have two sequences whose rows fit in one row tile."""
    fewest = 1 if queries.offsets else queries.most
    return queries.sequences > 1 and fewest <= MOST_MEMBER_QUERIES and two_fit(fewest * group, value_size)


def two_fit(rows: int, value_size: int) -> bool:
    """Whether the widest row tile holds two sequences of so many rows."""
    return 2 * rows <= row_tile_for(MOST_QUERIES, value_size)
