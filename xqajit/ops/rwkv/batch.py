"""A batch of recurrent sequences: which tokens each has, and which row of the state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.spec import Spec
from xqajit.ops import indices, runs
from xqajit.ops.indices import Indices
from xqajit.ops.ragged import RaggedBatch
from xqajit.runtime.params import Block, member
from xqajit.runtime.view import View, array

MOST_UNSURVEYED = 64  # sequences whose offsets and slots every warp reads for itself, which saves a launch


class Sequences(Block):
    ragged: RaggedBatch = member(RaggedBatch)
    state_slots: Indices = member(Indices)
    tokens: int = member("i64")
    pool: int = member("u64")
    findings: View | None = member("int*")
    surveys: bool = member("int")


@dataclass(frozen=True)
class Batch:
    sequences: int
    tokens: int  # of each sequence, or with offsets of them all
    offsets: View | None
    state_slots: View | None

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes of an array of tokens."""
        return (self.tokens,) if self.offsets else (self.sequences, self.tokens)

    def strides(self, view: View) -> tuple[int, ...]:
        """An array's strides as if it had an axis of sequences, without that of its last axis."""
        return (0,) * bool(self.offsets) + view.strides[:-1]

    def state(self, name: str, value: object, dtype: str, row: Sequence[int | str]) -> View:
        return array(name, value, [dtype], ("pool" if self.state_slots else self.sequences, *row), written=True)

    def launch(
        self,
        call: Call,
        spec: Spec,
        grid: Sequence[int],
        state: View,
        blocks: Sequence[Block],
        writes: Iterable[View | None],
    ) -> None:
        """`blocks` are the kernel's own. A large batch is surveyed first."""
        pool, findings = state.shape[0], None
        if self.sequences > MOST_UNSURVEYED and (self.offsets or self.state_slots) and all(grid):
            findings = call.scratch(4 * (1 + pool * bool(self.state_slots)))
        sequences = Sequences(
            ragged=RaggedBatch.of(self.offsets, self.sequences, self.tokens),
            state_slots=Indices.of(self.state_slots),
            tokens=self.tokens,
            pool=pool,
            findings=findings,
            surveys=False,
        )
        if findings:
            call.launch(spec, 1, [*blocks, replace(sequences, surveys=True)], [findings])
        call.launch(spec, grid, [*blocks, sequences], writes)


def checked(
    name: str, value: object, types: Sequence[str], axes: Sequence[str], offsets: object, state_slots: object
) -> tuple[View, Batch]:
    """`value`, whose tokens have these axes, and the batch that it holds."""
    view = array(name, value, types, ("sequences", "tokens", *axes) if offsets is None else ("tokens", *axes))
    starts = None if offsets is None else indices.checked("offsets", offsets, "sequences + 1")
    sequences, tokens = (starts.size - 1, view.shape[0]) if starts else view.shape[:2]
    if sequences < 0:
        raise InputError("offsets is empty; it must hold one more entry than there are sequences")
    slots = None if state_slots is None else indices.checked("state_slots", state_slots, sequences)
    return view, Batch(sequences, runs.countable(view, tokens), starts, slots)
