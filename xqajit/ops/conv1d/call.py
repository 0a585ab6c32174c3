from typing import Unpack

from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks, runs
from xqajit.ops.conv1d.plan import CHUNK_TOKENS, THREAD_CHANNELS, THREADS, Convolution
from xqajit.ops.conv1d.spec import WIDTHS, CausalConv1dSpec
from xqajit.ops.recurrent import batch as batches
from xqajit.ops.recurrent.blocks import Numbers, States, number_types
from xqajit.ops.recurrent.launch import result
from xqajit.runtime.view import View, array


@op_function
def causal_conv1d(
    call: Call,
    x: Array,
    weight: Array,
    state: Array,
    *,
    bias: Array | None = None,
    activation: str | None = "silu",
    out: Array | None = None,
    offsets: Array | None = None,
    state_slots: Array | None = None,
    max_q_len: int | None = None,
    seq_lens: Array | None = None,
    null_slot: int | None = None,
    accepted: Array | None = None,
    batch_invariant: bool = False,
    **_: Unpack[Launching],
) -> View:
    """A depthwise convolution over each token's last W inputs; then the bias, and then "silu" or None.

    x is `[B, T, C]`, or `[tokens, C]` beside `offsets [B+1]`. `weight [C, W]` has the newest input's last, and W is
    2 to 4. `state [slots, L, C]` holds the inputs before x, oldest first, and is updated in place. L is at least
    W − 1, and n drafts need W − 2 + n. docs/recurrent.md explains the batch arguments. Returns y, shaped like x.
    """
    x, batch = batches.checked(
        "x", x, ["channels"], offsets, state_slots, max_q_len, seq_lens, null_slot, accepted, batch_invariant
    )
    channels, types = x.shape[-1], number_types(x)
    weight = array("weight", weight, types, (channels, "width"), any_strides=True)
    if not WIDTHS[0] <= weight.shape[1] <= WIDTHS[-1]:
        raise InputError(f"weight has shape {list(weight.shape)}; its width must be {WIDTHS[0]} to {WIDTHS[-1]}")
    spec = call.stand_in(CausalConv1dSpec(weight.shape[1], x.dtype))
    state, y = batch.state("state", state, ("inputs", channels)), result(call, out, x)
    if state.shape[1] < spec.width - 1:
        raise InputError(f"state holds {state.shape[1]} inputs, and a width of {spec.width} needs {spec.width - 1}")
    convolution = Convolution(
        x=x,
        x_strides=batch.strides(x)[:2],
        y=y,
        y_strides=batch.strides(y)[:2],
        weight=Numbers.of(weight, weight.strides),
        bias=Numbers.of(None if bias is None else array("bias", bias, types, [channels]), ()),
        channels=channels,
        channel_blocks=runs.ceil_div(channels, THREADS * THREAD_CHANNELS),
        has_silu=activation is not None and bool(checks.choice("activation", activation, ["silu"])),
        wide=channels % THREAD_CHANNELS == 0 and all(each.alignment >= THREAD_CHANNELS * x.itemsize for each in (x, y)),
    )
    if y.size:
        blocks = [convolution, States.of(state, state.strides)]
        sequences = batch.surveyed(call, spec, blocks, state, most_drafts=state.shape[1] - spec.width + 2)
        chunks = batch.chunks(CHUNK_TOKENS) + bool(batch.offsets)  # one more, for the rows of no sequence
        call.launch(spec, chunks * convolution.channel_blocks, [*blocks, sequences], [y, state])
    return y
