"""A batch of recurrent sequences: which tokens each has, and which slots of the state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.spec import Spec
from xqajit.ops import checks, indices, runs
from xqajit.ops.indices import Indices
from xqajit.ops.ragged import RaggedBatch
from xqajit.runtime.counts import minimum
from xqajit.runtime.params import Block, Strides, member
from xqajit.runtime.view import View, array

MOST_UNSURVEYED = 256  # sequences whose offsets and slots every warp checks for itself, which saves a launch


class Sequences(Block):
    ragged: RaggedBatch = member(RaggedBatch)
    state_slots: Indices = member(Indices)
    slot_strides: Strides = member("i64", 2)
    seq_lens: View | None = member("const int*")
    accepted: View | None = member("const int*")
    tokens: int = member("int")
    most_tokens: int = member("int")
    most_drafts: int = member("int")
    pool: int = member("u64")
    null_slot: int = member("i64")
    has_null_slot: bool = member("int")
    findings: View | None = member("int*")
    most_uses: int = member("u32")  # of slots, in the survey's hash table
    surveys: bool = member("int")


@dataclass(frozen=True)
class Batch:
    sequences: int
    tokens: int  # of each sequence, or with offsets of them all
    most_tokens: int  # that a sequence may have
    offsets: View | None
    state_slots: View | None
    seq_lens: View | None
    accepted: View | None
    null_slot: int | None
    invariant: bool

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes of an array of tokens."""
        return (self.tokens,) if self.offsets else (self.sequences, self.tokens)

    @property
    def rows(self) -> int:
        return self.tokens if self.offsets else self.sequences * self.tokens

    @property
    def slots_each(self) -> int:
        return self.state_slots.shape[1] if self.state_slots and self.state_slots.ndim == 2 else 1

    @property
    def is_plain(self) -> bool:
        """No device data can make a sequence padding, drafts or bad."""
        return not (self.offsets or self.state_slots or self.seq_lens or self.accepted) and self.null_slot is None

    def strides(self, view: View) -> tuple[int, ...]:
        """An array's strides as if it had an axis of sequences."""
        return (0,) * bool(self.offsets) + view.strides

    def state(self, name: str, value: object, row: Sequence[int | str], types: Sequence[str] = dtypes.FLOATS) -> View:
        shape = ("slots" if self.state_slots else self.sequences, *row)
        state = array(name, value, types, shape, written=True, any_strides=len(row) > 1)
        if len(row) > 1 and state.size and all(state.shape[axis] > 1 and state.strides[axis] != 1 for axis in (-2, -1)):
            raise InputError(f"{name} has strides of {state.strides[-2:]} on its last two axes; one must be contiguous")
        return state

    def chunks(self, chunk_tokens: int) -> int:
        """The blocks that templates/recurrent/chunk_finder.cuh needs to reach every chunk."""
        return self.sequences + runs.ceil_div(self.rows, chunk_tokens) * (self.most_tokens > chunk_tokens)

    def surveyed(
        self, call: Call, spec: Spec, blocks: Iterable[Block], state: View, most_drafts: int | None = None
    ) -> Sequences:
        """The block for the batch. A large one is first checked by a launch of `spec`, whose own `blocks` these are."""
        slots = self.state_slots
        sequences = Sequences(
            ragged=RaggedBatch.of(self.offsets, self.sequences, self.tokens),
            state_slots=Indices.of(slots),
            slot_strides=slots.strides if slots else (),
            seq_lens=self.seq_lens,
            accepted=self.accepted,
            tokens=self.tokens,
            most_tokens=self.most_tokens,
            most_drafts=self.slots_each if most_drafts is None else most_drafts,
            pool=state.shape[0],
            null_slot=self.null_slot or 0,
            has_null_slot=self.null_slot is not None,
            findings=None,
            most_uses=0,
            surveys=False,
        )
        # Each slot of a draft is compared with each one of every earlier sequence.
        compared = self.sequences * (self.slots_each * self.slots_each if self.accepted else 1)
        if not (self.offsets or slots) or compared <= MOST_UNSURVEYED:
            return sequences
        most_uses = self.sequences * (self.slots_each if self.accepted else 1) * bool(slots)
        findings = call.empty("findings", [4 + 8 * most_uses], "int32")  # as templates/recurrent/sequences.cuh has them
        sequences = replace(sequences, findings=findings, most_uses=most_uses)
        call.launch_exactly(spec, 1, [*blocks, replace(sequences, surveys=True)], [findings])
        return sequences


def checked(
    name: str,
    value: object,
    axes: Sequence[str],
    offsets: object,
    state_slots: object,
    max_q_len: object = None,
    seq_lens: object = None,
    null_slot: object = None,
    accepted: object = None,
    batch_invariant: object = False,
) -> tuple[View, Batch]:
    """`value`, whose tokens have these axes, and the batch that it holds."""
    view = array(name, value, dtypes.FLOATS, ("sequences", "tokens", *axes) if offsets is None else ("tokens", *axes))
    starts = None if offsets is None else indices.checked("offsets", offsets, "sequences + 1")
    sequences, tokens = (starts.size - 1, view.shape[0]) if starts else view.shape[:2]
    if sequences < 0:
        raise InputError("offsets is empty; it must hold one more entry than there are sequences")
    bound = tokens if max_q_len is None else checks.integer("max_q_len", max_q_len)
    if not starts and bound < tokens:
        raise InputError(f"max_q_len={bound} is less than the {tokens} tokens that each sequence of {name} has")
    batch = Batch(
        sequences=sequences,
        tokens=tokens,
        most_tokens=minimum(bound, tokens),
        offsets=starts,
        state_slots=None if state_slots is None else _slots(state_slots, sequences),
        seq_lens=None if seq_lens is None else array("seq_lens", seq_lens, ["int32"], [sequences]),
        accepted=None if accepted is None else array("accepted", accepted, ["int32"], [sequences]),
        null_slot=None if null_slot is None else checks.integer("null_slot", null_slot, -(2**63), 2**63 - 1),
        invariant=checks.invariance(batch_invariant)[0],
    )
    runs.countable(view, batch.rows)
    return view, batch


def _slots(value: object, sequences: int) -> View:
    has_columns = isinstance(value, View) and value.ndim > 1
    shape = (sequences, "slots") if has_columns else (sequences,)
    slots = array("state_slots", value, indices.TYPES, shape, any_strides=True)
    if has_columns and not slots.shape[1]:
        raise InputError(f"state_slots has shape {list(slots.shape)}; each sequence needs at least one slot")
    return slots
